"""The `sweep` command with its output: one study, several as one job, and their variations."""

import json
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from rich.console import Console

from orchestrator.core.errors import SweepFailed
from orchestrator.core.hashing import digest
from orchestrator.core.options import Options
from orchestrator.core.result import Result
from orchestrator.core.store import slug
from orchestrator.data.opening import DatasetCache
from orchestrator.display.console import plain_console
from orchestrator.display.progress import watching
from orchestrator.display.summary import print_fetched, print_opener, print_plans, print_result, print_results
from orchestrator.search.execution import plan_studies, raise_failures, run_studies
from orchestrator.search.fetching import finish_fetching
from orchestrator.search.resolved import ResolvedStudy
from orchestrator.search.several import for_method, resolve_several
from orchestrator.search.variations import resolve_variations, settled_result

Ends = dict[str, Result | SweepFailed]  # by the study's title


def run_sweep(arguments: Namespace, rows: Sequence[Options], varied: Mapping[str, str]) -> None:
    """`rows` has the options of each study on each data set."""
    as_json, dry = arguments.json, arguments.plan or arguments.fetch
    datasets, is_one = DatasetCache(fetch_only=arguments.fetch), len(rows) == 1

    def variations_of(study: ResolvedStudy, result: Result | None) -> list[ResolvedStudy]:
        values = for_method(study.study.method, varied)
        with redirect_stdout(sys.stderr):
            return resolve_variations(study, values, result, dry=dry, datasets=datasets) if values else []

    with redirect_stdout(sys.stderr):  # whatever a study's file prints must not end up inside the JSON
        studies, skipped = resolve_several(rows, dry=dry, datasets=datasets)
        _refuse_unknown_fields(studies, varied)
        settled = {study.title: result for study in studies if varied and (result := settled_result(study))}
        to_search = [study for study in studies if study.title not in settled]
        # A mistake in these shows before the search, though only its winners complete them.
        drafts = [each for study in studies for each in variations_of(study, settled.get(study.title))]
        for reason in skipped.values():
            plain_console(stderr=True).print(f"Left out: {reason}")
        places = finish_fetching([*studies, *drafts]) if arguments.fetch else {}
        plans = plan_studies([*to_search, *drafts]) if arguments.plan else []
    if arguments.fetch:
        print_fetched(places, as_json=as_json)
        return
    if arguments.plan:
        print_plans(plans, as_json=as_json, many=bool(varied) or not is_one)
        return

    found = {**settled, **_run(to_search, as_json)}
    ends: Ends = {study.title: found[study.title] for study in studies}
    if is_one:
        raise_failures(list(ends.values()))
    results = _results(ends)
    variations = [
        each
        for study in studies
        if study.title in results
        for each in variations_of(study, results[study.title])
    ]
    varied_ends = _run(variations, as_json)

    console = plain_console(stderr=as_json)
    failed = {title: str(end) for title, end in (ends | varied_ends).items() if isinstance(end, SweepFailed)}
    output: dict[str, Any]
    if is_one:
        print_result(console, results[studies[0].title])
        output = results[studies[0].title].model_dump()
    else:
        print_results(console, results)
        output = {"studies": _dumped(results), "skipped": skipped, "failed": failed}
    if varied:
        print_results(console, _results(varied_ends), varied=True)
        output |= {"variations": _dumped(_results(varied_ends)), "failed": failed}
    if results and (varied or not is_one):
        finished = [study for study in [*studies, *variations] if study.title not in failed]
        output["report"] = [str(file) for file in _write_report(console, finished, studies)]
    if results and not is_one:
        print_opener(console, next(iter(results.values())))
    if as_json:
        print(json.dumps(output))
    if failed:
        raise SweepFailed("\n".join(f"{title}: {error}" for title, error in failed.items()))


def _refuse_unknown_fields(studies: Sequence[ResolvedStudy], varied: Mapping[str, str]) -> None:
    for path in varied:
        if not any(for_method(study.study.method, {path: None}) for study in studies):
            studies[0].study.method.resolve(path)  # which raises, with the nearest names


def _run(studies: Sequence[ResolvedStudy], as_json: bool) -> Ends:
    if not studies:
        return {}
    with watching(studies[0].options, as_json=as_json) as progress:
        ends = run_studies(studies, progress)
    return {study.title: end for study, end in zip(studies, ends, strict=True)}


def _results(ends: Ends) -> dict[str, Result]:
    return {title: end for title, end in ends.items() if isinstance(end, Result)}


def _dumped(results: Mapping[str, Result]) -> dict[str, Any]:
    return {title: result.model_dump() for title, result in results.items()}


def _write_report(
    console: Console, finished: Sequence[ResolvedStudy], named: Sequence[ResolvedStudy]
) -> list[Path]:
    """Each command has a folder of its own in the workspace, which running it again brings up to date."""
    from orchestrator.reports.build import write_report
    from orchestrator.reports.folder import ReportFolder

    store, version = named[0].store, digest(sorted(study.folder.path for study in finished))[:6]
    out = ReportFolder.first_free(store.local_folder / "reports" / f"{slug(named[0].name)}-{version}").path
    files = write_report(store, out, studies=[study.folder for study in finished])
    console.print(f"Tables and figures: {files[0]}")
    return files
