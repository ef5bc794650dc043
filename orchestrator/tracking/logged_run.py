"""A run that is in MLflow. It remembers what MLflow holds, and sends only what differs."""

import math
import time
from collections.abc import Mapping
from typing import Any

from orchestrator.tracking.contents import PRUNED_MARK, RunContents, milliseconds, param_text
from orchestrator.tracking.library import Dataset, DatasetInput, Metric, Param, RunTag


class LoggedRun:
    def __init__(self, client: Any, run: Any) -> None:
        """`run` is MLflow's own object, from a search or from `create_run`."""
        self._client = client
        self.id: str = run.info.run_id
        self.name: str = run.info.run_name
        self.status: str = run.info.status
        self.started: int = run.info.start_time
        self.ended: int | None = run.info.end_time
        self.artifact_uri: str = run.info.artifact_uri
        self.is_deleted: bool = run.info.lifecycle_stage == "deleted"
        self.tags: dict[str, str] = dict(run.data.tags)
        self._params: dict[str, str] = dict(run.data.params)
        # The last point of each metric, with its step and time, which `run.data.metrics` leaves out.
        self._last_points = {metric.key: Metric.from_proto(metric) for metric in run.data.to_proto().metrics}
        self._has_dataset = bool(run.inputs and run.inputs.dataset_inputs)

    @property
    def has_ended(self) -> bool:
        """Whether it shows how a trial or seed ended. One that was interrupted will be continued."""
        if self.status == "KILLED":
            return self.tags.get("state") == "pruned"  # as release 0.1.0 logged them
        return self.status != "RUNNING"

    def contradicts(self, contents: RunContents) -> bool:
        """Whether it has other chosen settings than `contents`. MLflow cannot change a param."""
        shared = self._params.keys() & contents.params.keys() & set(contents.chosen)
        return any(param_text(self._params[key]) != contents.params[key] for key in shared)

    def update(self, contents: RunContents, timestamp: int | None = None) -> None:
        """Send what it lacks, as one batch. A name that a user has given it stays."""
        metrics = self._new_points(contents, timestamp or milliseconds(time.time()))
        params = {key: value for key, value in contents.params.items() if key not in self._params}
        tags = {key: value for key, value in contents.tags.items() if self.tags.get(key) != value}
        if "state" in tags and self.name == contents.name.replace(PRUNED_MARK, ""):
            self.rename(contents.name)
        self._send(metrics, params, tags)

    def _new_points(self, contents: RunContents, timestamp: int) -> list[Any]:
        points = []
        for key, value in contents.scores.items():
            last = self._last_points.get(key)
            if last is None:
                points.append(Metric(key, value, timestamp, 0))
            elif last.value != value and not (math.isnan(last.value) and math.isnan(value)):
                # Of two values at one step, MLflow shows the later.
                points.append(Metric(key, value, max(timestamp, last.timestamp + 1), 0))
        for key, curve in contents.curves.items():
            last = self._last_points.get(key)
            steps = sorted(step for step in curve if last is None or step > last.step)
            points += [Metric(key, curve[step], timestamp, step) for step in steps]
        return points

    def set_tags(self, tags: Mapping[str, str]) -> None:
        self._send([], {}, {key: value for key, value in tags.items() if self.tags.get(key) != value})

    def _send(self, metrics: list[Any], params: Mapping[str, str], tags: Mapping[str, str]) -> None:
        self._client.log_batch(  # which does nothing with an empty batch
            self.id,
            metrics,
            [Param(*each) for each in params.items()],
            [RunTag(*each) for each in tags.items()],
        )
        self._last_points |= {metric.key: metric for metric in metrics}
        self._params |= params
        self.tags |= tags

    def rename(self, name: str) -> None:
        if name != self.name:
            self._client.update_run(self.id, name=name)
            self.name = name

    def set_status(self, status: str, ended: int | None = None) -> None:
        """A run that already has this status keeps its end time. Any other ends at `ended`, or now."""
        if status == self.status:
            return
        if status == "RUNNING":
            self._client.update_run(self.id, status)
        else:
            self.ended = ended or milliseconds(time.time())
            self._client.set_terminated(self.id, status, self.ended)
        self.status = status

    def set_dataset(self, name: str, digest: str, layout: str) -> None:
        if not self._has_dataset:
            self._client.log_inputs(self.id, [DatasetInput(Dataset(name, digest, layout, "{}"))])
            self._has_dataset = True

    def retire(self) -> None:
        """Move it to the deleted runs. Without its `record` tag, it is not taken for one a user deleted."""
        if self.tags.pop("record", None):
            self._client.delete_tag(self.id, "record")
        self._client.delete_run(self.id)
