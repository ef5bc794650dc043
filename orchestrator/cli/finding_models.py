"""The model that `predict --model` names: a folder, or a study in the workspace."""

from pathlib import Path

from orchestrator.core.errors import UserError
from orchestrator.core.records import MODEL_FOR_USE
from orchestrator.core.store import Store
from orchestrator.reports.snapshot import by_dataset
from orchestrator.reports.studies import choose_studies


def find_model(name: str, store: Store) -> str:
    """A study's model is one that was trained on all the data, or else that of its first fold."""
    if "/" in name or Path(name).expanduser().exists():
        return name
    studies = [study for study in choose_studies(store, [name]) if not study.varied]
    headlines = [group[0] for group in by_dataset(studies).values()]
    if len(headlines) > 1:
        choices = ", ".join(f"{study.label} on {study.data_title}" for study in headlines)
        raise UserError(f"{name} has run on several data sets. Name one of: {choices}.")
    if not headlines or not headlines[0].results:
        raise UserError(f"{name} has no finished model in {store}.")
    for study in studies:  # the headline comes first
        if stored := study.folder.read(MODEL_FOR_USE):
            if stored["params"] not in [result.params for result in study.results.values()]:
                print("warning: a later search chose other settings; run the sweep with --train-on-all again")
            print(f"Using the model of {study.full_title} that was trained on all the data.")
            return store.address_of(stored["model"])
    study = headlines[0]
    fold, runs = next(iter(study.finals.items()))
    print(
        f"Using the model of {study.full_title} that was tested in fold {fold}. "
        "Run its sweep with --train-on-all for one that has seen all the data."
    )
    return store.address_of(str(runs[0].model))
