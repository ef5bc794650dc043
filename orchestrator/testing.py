"""The checks that every method passes, for yours too. They run on the demo data, frozen, in this process."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from orchestrator.api import Sweep
from orchestrator.core.artifacts import WEIGHTS, open_artifact
from orchestrator.core.index import find_study
from orchestrator.core.metrics import Predictions, evaluate
from orchestrator.core.study import Situation, Study
from orchestrator.runner import inputs
from orchestrator.runner.jobs import Learn, Outcome
from orchestrator.runner.scheduler import Scheduler
from orchestrator.runner.tables import load_features
from orchestrator.runner.worker import run_pack
from orchestrator.training.checkpoint import Checkpoint
from orchestrator.training.context import Context
from orchestrator.training.device import Lane, default_device, reseed
from orchestrator.training.inference import predict
from orchestrator.training.loop import Hooks, Training
from orchestrator.training.recipe import Recipe
from orchestrator.training.stages import Learner, Trained

Source = str | Path | Study | Callable[[Situation], Study]

TIMES_CHANCE = 3
FOLD = "sans"
BRIEF_STEPS = 2  # a phase: one stop falls inside it, and one at its end


class Conformance:
    """A study at its default settings, or those in `set`. A check that fails raises AssertionError.

    `study` is a name, a file, a Study or its function. Suites in one `workspace` share the features.
    """

    def __init__(self, study: Source, workspace: str | Path, set: Mapping[str, Any] | None = None) -> None:
        source = find_study(str(study)).load() if isinstance(study, str | Path) else study
        made = source(Situation("demo", frozen=True, has_domains=True)) if callable(source) else source
        sweep = Sweep(replace(made, dataset="demo"), frozen=True, folds=[FOLD], set=set or {})
        self._design = replace(sweep, workspace=workspace, on_code_change="recompute").design()
        self._store, self._device = self._design.store, default_device()
        self._split = self._design.folds[0].final
        self._store.create()

    def check_all(self, times_chance: float = TIMES_CHANCE) -> None:
        self.learns(times_chance)
        self.resumes()
        self.packs()
        self.reloads()

    def learns(self, times_chance: float = TIMES_CHANCE) -> float:
        """Unseen classes in an unseen typeface are recognised well above chance. Returns the ZSL score."""
        split = self._split
        score = evaluate(self._predictions, split.eval_labels, split.n_seen, 0)["ZSL"]
        bar = times_chance * 100 / len(split.unseen_vectors)
        _require(score >= bar, f"ZSL on the demo data is {score:.1f}, and {bar:g} is needed.")
        return score

    def resumes(self) -> None:
        """Stopping after every step and going on from the checkpoint changes no weight."""
        for job, expected in self._alone.items():
            if isinstance(job.links[-1].stage, Trained):
                while self._one_more_step(job):
                    pass
                advice = "Keep all that training changes in the model, its aids or an optimiser."
                _require_same(expected, self._weights(job), f"after {job.name} was resumed", advice)

    def packs(self) -> None:
        """Taking turns with a trial of another seed changes no weight."""
        for job, expected in self._alone.items():
            neighbour = _variant(job, "neighbour", seed=job.links[-1].seed + 1)
            advice = "Draw random numbers from torch's default generator, and share no state between trials."
            _require_same(expected, self._weights(job, neighbour), f"when {job.name} shared a worker", advice)

    def reloads(self) -> None:
        """A fresh module with the stored weights gives the stored answers."""
        job = self._trained
        with torch.random.fork_rng([]):
            model, _ = self._build(job, seed=job.links[-1].seed + 1)
        inputs.fill_from(self._store)(job.links[-1], model)
        features = load_features(self._store, job.links[-1].features, job.split, "eval", self._device)
        again = predict(model, features, self._split.n_seen)
        _require(
            all(np.array_equal(each, vars(again)[name]) for name, each in vars(self._predictions).items()),
            f"{job.name} answers differently once reloaded. Keep all it learns in parameters or buffers.",
        )

    @cached_property
    def _trained(self) -> Learn:
        """The whole chain, with every stage's result in the workspace."""
        job = self._design.final_job(self._design.folds[0], {}, seed=0)
        scheduler = Scheduler(self._store, [self._design.chains], lambda status: None, lambda job: None)
        ticket = scheduler.tasks.start(scheduler.obtain(job))
        scheduler.tasks.advance()
        while pack := scheduler.take(on_images=False, limit=1):
            scheduler.finish(pack, run_pack(self._store, [pack[0].job], self._device))
        _require_complete(ticket.value)
        return job

    @property
    def _predictions(self) -> Predictions:
        return open_artifact(self._store, self._trained.key).predictions()

    @cached_property
    def _alone(self) -> dict[Learn, dict[str, Tensor]]:
        """Each stage cut down to a few steps, with the weights it reaches undisturbed."""
        whole = self._trained
        chains = [replace(whole, links=whole.links[: end + 1]) for end in range(len(whole.links))]
        jobs = [_variant(job, "brief", stage=_brief(job.links[-1].stage)) for job in chains]
        for job in jobs:
            Checkpoint(self._store, job.key).discard()
        return {job: self._weights(job) for job in jobs}

    def _weights(self, job: Learn, *neighbours: Learn) -> dict[str, Tensor]:
        for outcome in run_pack(self._store, [*neighbours, job], self._device):
            _require_complete(outcome)
        return load_file(open_artifact(self._store, job.key).path(WEIGHTS))

    def _build(self, job: Learn, seed: int) -> tuple[nn.Module, Context]:
        store, device, link = self._store, self._device, job.links[-1]
        reseed(device, seed)
        context = inputs.make_context(
            job.links,
            self._split,
            device,
            features=lambda: load_features(store, link.features, job.split, "train", device),
            network=nn.Identity,
            fill=inputs.fill_from(store),
        )
        return link.stage.build(context).to(device), context

    def _one_more_step(self, job: Learn) -> bool:
        """Start afresh from the checkpoint, and stop at the next. Returns whether several steps remain."""
        link = job.links[-1]
        assert isinstance(link.stage, Trained)
        with torch.random.fork_rng([]), Lane(self._device).active():
            hooks = Hooks(checkpoint=_EveryStep(self._store, job.key))
            training = Training(link.stage, *self._build(job, link.seed), link.seed, hooks)
            next(training.run())
        return training.step < training.recipe.steps - 1


class _EveryStep(Checkpoint):
    def is_due(self, *, at_milestone: bool) -> bool:
        return True


def _brief(stage: Learner) -> Learner:
    if not isinstance(stage, Trained):
        return stage

    def recipe(_: Trained, model: nn.Module, context: Context) -> Recipe:
        whole = stage.recipe(model, context)
        phases = [replace(phase, steps=min(phase.steps, BRIEF_STEPS)) for phase in whole.phases]
        return replace(whole, phases=phases)

    kind: Any = type("Brief", (type(stage),), {"recipe": recipe, "__module__": __name__})
    return kind.model_construct(**dict(stage))


def _variant(job: Learn, suffix: str, **changes: Any) -> Learn:
    """The job with its last link changed, under a key that no study uses."""
    last = replace(job.links[-1], key=f"{job.key}-{suffix}", **changes)
    return replace(job, links=(*job.links[:-1], last))


def _require(holds: bool, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


def _require_complete(outcome: Outcome) -> None:
    _require(outcome.state == "complete", f"A stage failed:\n{outcome.error}")


def _require_same(expected: dict[str, Tensor], found: dict[str, Tensor], when: str, advice: str) -> None:
    changed = [name for name in expected if not torch.equal(expected[name], found[name])]
    _require(not changed, f"{', '.join(changed[:3])} came out differently {when}. {advice}")
