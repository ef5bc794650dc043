"""A final run as a self-contained model folder of safetensors and JSON."""

import json
import platform

from safetensors.numpy import save

from orchestrator.core.artifacts import ENCODER, SAMPLE, WEIGHTS, open_artifact
from orchestrator.core.hashing import digest
from orchestrator.core.provenance import software
from orchestrator.core.records import Run
from orchestrator.core.store import slug
from orchestrator.data.folds import Fold
from orchestrator.runner.jobs import Learn
from orchestrator.search.design import Design
from orchestrator.serving.card import BACKBONE, CARD, VECTORS, Card, SavedStage, weights_file


def has_model(design: Design, run: Run) -> bool:
    return design.store.size(f"{run.model}/{CARD}") is not None


def save_model(design: Design, fold: Fold, job: Learn, run: Run) -> str:
    """The folder's name in the workspace. The card is written last, so a folder that has one is whole."""
    store, split = design.store, fold.final
    artifacts = [open_artifact(store, link.key) for link in job.links]
    last, weights = artifacts[-1], job.links[-1].features.weights
    # Its files never change, since a run that is computed again has another attempt.
    version = digest(design.folder.version, run.series, last.attempt)[:6]
    folder = f"models/{slug(design.name)}/{slug(fold.name)}-seed{run.number}-{version}"
    # Earlier stages serve only to fit the last one again, for new classes.
    needed = list(enumerate(artifacts))[0 if SAMPLE in last.files else -1 :]
    files = {weights_file(index): each.location(WEIGHTS) for index, each in needed}
    if weights:
        files[BACKBONE] = (last if job.on_images else open_artifact(store, weights)).location(ENCODER)
    if SAMPLE in last.files:
        files[SAMPLE] = last.location(SAMPLE)
    for name, source in files.items():
        store.copy(source, f"{folder}/{name}")
    store.write(
        f"{folder}/{VECTORS}",
        save({"seen": split.seen_vectors.copy(), "unseen": split.unseen_vectors.copy()}),
    )
    flavor = {"loader_module": "orchestrator.serving.pyfunc", "python_version": platform.python_version()}
    # JSON is YAML too.
    store.write(f"{folder}/MLmodel", json.dumps({"flavors": {"python_function": flavor}}, indent=1).encode())
    store.write_json(f"{folder}/{CARD}", _card(design, fold, job, run).model_dump())
    return folder


def _card(design: Design, fold: Fold, job: Learn, run: Run) -> Card:
    dataset, split = design.dataset, fold.final
    names = [dataset.classes[number] for number in split.classes]
    return Card(
        study=design.name,
        fold=fold.name,
        seed=run.number,
        backbone=SavedStage.of("backbone", design.backbone) if design.backbone else None,
        stages=[SavedStage.of(link.name, link.stage) for link in job.links],
        threshold=run.threshold or 0.0,
        gated=bool(design.threshold and design.threshold[1].plain is None),
        seen=names[: split.n_seen],
        unseen=names[split.n_seen :],
        attribute_names=list(dataset.attribute_names),
        text_model=dataset.text_model,
        n_features=job.links[-1].features.width,
        n_domains=int(split.train_domains.max()) + 1,
        features=design.data["features"],
        test=run.metrics,
        software=software(),
    )
