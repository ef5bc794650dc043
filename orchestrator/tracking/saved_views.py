"""Saved views of a study's runs. The UI's default view shows no score and no setting."""

import json
from collections import Counter
from typing import Any

from orchestrator.core.records import StudyFolder
from orchestrator.tracking.contents import milliseconds, mlflow_key

VIEW_TAG = "mlflow.sharedViewState."  # the UI keeps each saved view in an experiment's tag with this prefix
COLUMN_WIDTH = 95  # pixels


def save_views(client: Any, folder: StudyFolder) -> str:
    """Give the study's experiment the views Results and Trials. Returns the page that opens the first."""
    experiment, header = client.get_experiment_by_name(folder.name), folder.read("study")
    if experiment is None:
        return ""
    objective = header["tags"]["objective"]
    test, val = _column("metrics", f"test/{objective}"), _column("metrics", f"val/{objective}")
    settings = [_column("params", name) for name in _shortest_names(header["searched"])]
    scores = [test, _column("metrics", f"test/{objective}_ci95"), val]
    views: dict[str, dict[str, Any]] = {
        # Without the trials, since the page loads only 100 runs at first. Any sorting would undo the nesting.
        "Results": {"searchFilter": "tags.kind != 'trial'", "selectedColumns": [*scores, *settings]},
        "Trials": {
            "searchFilter": f"tags.kind = 'trial' and tags.`study.version` = '{folder.version}'",
            "orderByKey": val,
            "orderByAsc": False,
            "selectedColumns": [val, *settings],
        },
    }
    for name, view in views.items():
        columns = view["selectedColumns"]
        widths = dict.fromkeys(columns, COLUMN_WIDTH)
        state = json.dumps({**view, "columnOrder": columns, "columnWidths": widths})
        saved = json.dumps({"name": name, "createdAt": milliseconds(header["created"]), "state": state})
        if experiment.tags.get(tag := VIEW_TAG + name.lower()) != saved:
            client.set_experiment_tag(experiment.experiment_id, tag, saved)
    query = "workflowType=machine_learning&viewStateShareKey=results"
    return f"/#/experiments/{experiment.experiment_id}/runs?{query}"


def _column(kind: str, key: str) -> str:
    return f"{kind}.`{mlflow_key(key)}`"


def _shortest_names(paths: list[str]) -> list[str]:
    """Each setting by its field's name, or as stage.field where two stages have a field of that name."""
    fields = {path: path.partition(".")[2] for path in paths}
    counts = Counter(fields.values())
    return [name if counts[name] == 1 else path for path, name in fields.items()]
