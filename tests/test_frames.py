"""A result's trials and predictions as pandas frames."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from orchestrator import Result, Round, Sweep, UserError, choice
from orchestrator.core.sample_paths import load_paths, save_paths
from orchestrator.core.store import Store
from orchestrator.data.sources import open_dataset
from tests.data.benchmark_files import picture, write_domainnet, write_xlsa17
from tests.toys import Linear, toy_study, write_features, write_images


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_features(tmp_path_factory.mktemp("data") / "toy", domains=("a", "b"))


def run(data, workspace, study=None, **options):
    return Sweep(study or toy_study(), data, workspace=workspace, local=True, **options).run()


def accuracy(samples, column):
    return 100 * (samples[column] == samples.true_class).groupby(samples.true_class).mean().mean()


def test_the_predictions_give_the_results_scores(data, workspace, capsys):
    result, listed = run(data, workspace), pd.read_csv(data / "samples.csv")
    for seed in (0, 1):
        frame = result.predictions(seed=seed)
        assert frame.fold.unique().tolist() == ["a", "b"]
        for fold, samples in frame.groupby("fold"):
            seen, unseen = samples[samples.is_seen], samples[~samples.is_seen]
            found = accuracy(unseen, "answer"), accuracy(seen, "answer"), accuracy(unseen, "unseen_answer")
            assert found == pytest.approx(
                [result.folds[fold].seeds[seed][name] for name in ("U", "S", "ZSL")]
            )
    tested = listed[listed.split == "test"]
    assert frame.row.tolist() == tested.index.tolist()
    assert (
        frame[["path", "true_class", "fold"]].values.tolist()
        == tested[["path", "class", "domain"]].values.tolist()
    )
    assert result.predictions("b", seed=1).equals(frame[frame.fold == "b"].reset_index(drop=True))

    page = (Path(__file__).parents[1] / "docs/python.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {"result": result})
    assert f"{result.folds['a'].seeds[0]['U']:.6f}".rstrip("0") in capsys.readouterr().out
    with pytest.raises(UserError, match="Unknown fold 'c'"):
        result.predictions("c")
    with pytest.raises(UserError, match="no seed 2"):
        result.predictions(seed=2)


def test_the_frame_has_the_trials_behind_each_result_and_no_others(data, workspace):
    study = toy_study(Linear(fault="exception", fault_above=0.02))
    study = replace(study, rounds=[*study.rounds, Round("longer", {"linear.steps": choice(*range(5, 41))})])
    small = run(data, workspace, study, trials=2, seeds=1)
    before, large = small.to_frame(), run(data, workspace, study, trials=6, seeds=1)
    assert small.to_frame().equals(before)
    for result in (small, large):
        frame = result.to_frame()
        assert frame.state.value_counts().to_dict() == {state: n for state, n in result.trials.items() if n}
        assert frame.is_threshold.sum() == sum(result.threshold_trials.values())
        for name, fold in result.folds.items():
            winners = frame[frame.won & (frame.fold == name)]
            assert winners["round"].tolist() == ["linear", "longer", "offset"]
            assert {path: winners[path].dropna().item() for path in fold.params} == fold.params
            assert winners["val/H"].iloc[-1] == fold.val["H"]
    failed = frame[frame.state == "failed"]
    assert len(failed) and failed.error.str.contains("the toy broke").all() and failed["val/H"].isna().all()
    assert (frame.seconds[~frame.is_threshold] > 0).all()


def test_a_result_reads_its_own_store_and_one_from_json_the_workspace(tmp_path, workspace):
    data = write_features(tmp_path / "toy")
    pd.read_csv(data / "samples.csv").drop(columns="path").to_csv(data / "samples.csv", index=False)
    result = run(data, workspace, trials=2, seeds=1)
    frame, loaded = result.predictions(), Result.model_validate_json(result.model_dump_json())
    assert frame.columns[0] == "row" and "path" not in frame
    assert loaded == result
    assert loaded.predictions().equals(frame) and loaded.to_frame().equals(result.to_frame())

    result.workspace = loaded.workspace = str(tmp_path / "redacted")
    assert result.predictions().equals(frame)
    with pytest.raises(UserError, match="redacted has no version"):
        loaded.to_frame()
    shutil.rmtree(workspace / "artifacts")
    with pytest.raises(UserError, match="is missing or damaged"):
        result.predictions()
    next(workspace.glob("studies/*/*/runs/*/linear-*/1.told.json")).unlink()
    with pytest.raises(UserError, match="Cannot find the trials of fold standard"):
        result.to_frame()


@pytest.mark.parametrize("write", [write_images, write_domainnet, write_xlsa17])
def test_every_layout_names_each_samples_file(tmp_path, write):
    folder = write(tmp_path / "data")
    dataset = open_dataset(folder)
    assert [path.split("/")[-2] for path in dataset.paths] == [
        dataset.classes[each] for each in dataset.labels
    ]
    if dataset.images is None:  # xlsa17 names its files even without them
        for path in dataset.paths:
            picture(folder / "images" / path)
    assert list(open_dataset(folder).images.paths) == list(dataset.paths)


def test_paths_are_written_once_and_again_when_renamed_or_damaged(tmp_path):
    store, file = Store(tmp_path), tmp_path / "paths/data.parquet"
    save_paths(store, "data", ["é.png", "not utf-8 \udcff.png"])
    written = file.stat().st_ino
    save_paths(store, "data", ["é.png", "not utf-8 \udcff.png"])
    assert file.stat().st_ino == written
    assert load_paths(store, "data").to_pylist() == ["é.png", "not utf-8 \\udcff.png"]
    save_paths(store, "data", ["a.png", "b.png"])
    file.write_bytes(b"cut short")
    with pytest.raises(UserError, match="damaged"):
        load_paths(store, "data")
    save_paths(store, "data", ["a.png", "b.png"])
    assert load_paths(store, "data").to_pylist() == ["a.png", "b.png"]
