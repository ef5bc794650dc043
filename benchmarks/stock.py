"""What a competent user would write: our models and losses in eager float32, on Ray's own integrations."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision.transforms import v2

from orchestrator.cluster.process import environment
from orchestrator.cluster.session import OnRay
from orchestrator.core.hashing import derive_seed
from orchestrator.core.metrics import evaluate
from orchestrator.core.study import Params
from orchestrator.data.folds import Split
from orchestrator.data.order import Order
from orchestrator.runner.inputs import make_context
from orchestrator.runner.jobs import ResolvedStage
from orchestrator.search.resolved import ResolvedStudy
from orchestrator.training.context import Context
from orchestrator.training.device import default_device
from orchestrator.training.inference import predict
from orchestrator.training.recipe import Batch, total_loss
from orchestrator.training.stages import Solved

Weights = dict[str, dict[str, Tensor]]  # by stage
_resident: dict[Path, tuple[Tensor, Tensor]] = {}  # a reused actor loads its features once


def train(
    link: ResolvedStage, model: nn.Module, context: Context, load: Any = None
) -> Iterator[tuple[bool, Tensor]]:
    """Yields each step's last loss, and whether a report is due."""
    stage: Any = link.stage
    recipe, done, seed = stage.recipe(model, context), 0, derive_seed(link.seed, "steps")  # our batches
    order = Order(context.domains.cpu().numpy(), recipe.batch_size, balanced=recipe.balanced, seed=seed)
    table = order.batches(
        0, sum(phase.steps * sum(u.repeats for u in phase.updates) for phase in recipe.phases)
    )
    batches = zip(
        torch.from_numpy(table).to(context.device),
        load(table) if load else itertools.repeat(None),
        strict=False,
    )
    for phase in recipe.phases:
        if phase.before:
            phase.before()
        groups = [(group, group["lr"]) for update in phase.updates for group in update.optimizer.param_groups]
        for step, progress in enumerate(torch.arange(phase.steps, device=context.device) / phase.steps):
            factor = phase.schedule(step / phase.steps)
            for group, lr in groups:
                group.update(lr=lr * factor, fused=None, capturable=False)  # torch's defaults
            for update in (each for each in phase.updates for _ in range(each.repeats)):
                positions, images = next(batches)
                update.optimizer.zero_grad()
                loss = total_loss(update.loss(Batch(context, positions, progress, images)))
                loss.backward()
                update.optimizer.step()
            done += 1
            yield (
                done * recipe.reports // recipe.steps > (done - 1) * recipe.reports // recipe.steps,
                loss.detach(),
            )


def fit(
    chain: tuple[ResolvedStage, ...],
    split: Split,
    features: tuple[Tensor, Tensor],
    weights: Weights,
    report: Callable[[float], None],
) -> Weights:
    """Trains the chain that `weights` lacks, and reports the last one's ZSL as it goes."""
    weights, device = dict(weights), default_device()
    for end, link in enumerate(chain, 1):
        if link.name in weights:
            continue
        torch.manual_seed(link.seed)
        context = make_context(
            chain[:end],
            split,
            device,
            features=lambda: features[0],
            network=nn.Identity,
            fill=lambda earlier, module: module.load_state_dict(weights[earlier.name]),
        )
        model = link.stage.build(context).to(device)
        if isinstance(link.stage, Solved):
            link.stage.solve(model, context)
        for due, _ in [(True, None)] if isinstance(link.stage, Solved) else train(link, model, context):
            if due and end == len(chain):
                report(
                    evaluate(predict(model, features[1], split.n_seen), split.eval_labels, split.n_seen, 0)[
                        "ZSL"
                    ]
                )
                model.train()
        weights[link.name] = model.state_dict()
    return weights


def on_device(features: np.ndarray, split: Split) -> tuple[Tensor, Tensor]:
    train_rows, eval_rows = (torch.from_numpy(features[rows]) for rows in (split.train_rows, split.eval_rows))
    return train_rows.to(default_device()), eval_rows.to(default_device())


def _trial(
    config: Params, chain: tuple[ResolvedStage, ...], split: Split, file: Path, weights: Weights
) -> None:
    from ray import tune

    def configured(link: ResolvedStage) -> ResolvedStage:
        own = {
            path.split(".")[1]: value for path, value in config.items() if path.startswith(f"{link.name}.")
        }
        return replace(link, stage=link.stage.replace(**own))

    if file not in _resident:
        _resident[file] = on_device(np.load(file), split)
    features = _resident[file]
    fit(
        tuple(map(configured, chain)),
        split,
        features,
        weights,
        lambda zsl: tune.report({"ZSL": zsl, "at": time.time()}),
    )


def sweep(design: ResolvedStudy, scratch: Path, at_once: int) -> dict[str, Any]:
    """`at_once` trials share the GPU, or the cores."""
    assert design.dataset.features
    fold, (step, *_), everything = design.folds[0], design.rounds, design.dataset.features.load()
    np.save(file := scratch / "features.npy", everything)
    chain = design.trial_job(fold, step, {}).chain
    earlier = fit(chain[: step.first], fold.search, on_device(everything, fold.search), {}, lambda _: None)
    with ExitStack() as stack:
        OnRay(stack, scratch / "ray.log").start()  # privately, and no slower than a plain ray.init()
        import ray
        from optuna.distributions import CategoricalDistribution, IntDistribution
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback
        from ray.tune.search.optuna import OptunaSearch

        from orchestrator.cluster.tune import TUNE_SWITCHES

        stack.enter_context(environment(TUNE_SWITCHES))  # the baseline gets these savings too

        def domain(values: Any) -> Any:
            if isinstance(values, CategoricalDistribution):
                return tune.choice(values.choices)
            if isinstance(values, IntDistribution):
                return (tune.lograndint if values.log else tune.randint)(values.low, values.high + 1)
            return (tune.loguniform if values.log else tune.uniform)(values.low, values.high)

        defaults = {path: design.settings({})[path] for path in step.space}
        resources = {
            "cpu": int(ray.cluster_resources()["CPU"]) // at_once,
            "gpu": torch.cuda.is_available() / at_once,
        }
        earlier = {name: {key: each.cpu() for key, each in state.items()} for name, state in earlier.items()}
        trial = tune.with_parameters(_trial, chain=chain, split=fold.search, file=file, weights=earlier)
        logger = MLflowLoggerCallback(f"sqlite:///{scratch}/mlflow.db", experiment_name="stock")
        results = tune.Tuner(
            tune.with_resources(trial, resources),
            param_space={path: domain(values) for path, values in step.space.items()},
            tune_config=tune.TuneConfig(
                metric="ZSL",
                mode="max",
                search_alg=OptunaSearch(points_to_evaluate=[defaults], seed=0),
                num_samples=step.budget,
                max_concurrent_trials=at_once,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(storage_path=str(scratch), callbacks=[logger], verbose=0),
        ).fit()
    if results.errors:
        raise results.errors[0]
    final = design.final_job(fold, results.get_best_result().config, 0).chain
    fit(final, fold.final, on_device(everything, fold.final), {}, lambda _: None)
    (first,) = (each for each in results if each.config == defaults)
    return {"ends": sorted(each.metrics["at"] for each in results), "quality": first.metrics["ZSL"]}


class Photos(torch.utils.data.Dataset[Tensor]):
    def __init__(self, design: ResolvedStudy, folder: Path, rows: np.ndarray, *, augment: bool) -> None:
        assert design.backbone
        side, size = design.backbone.sizing.side, design.backbone.image_size
        steps = [v2.Resize((size, size) if design.backbone.resize == "squash" else side)]
        steps += [v2.RandomCrop(size), v2.RandomHorizontalFlip()] if augment else [v2.CenterCrop(size)]
        self._transform, self._folder, self._rows = v2.Compose([*steps, v2.PILToTensor()]), folder, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Tensor:
        return self._transform(Image.open(self._folder / f"{self._rows[index]}.jpg").convert("RGB"))


def training(design: ResolvedStudy, folder: Path, loaders: int) -> dict[str, Any]:
    """Up to the first report."""
    split, device = design.folds[0].final, default_device()
    chain = design.final_job(design.folds[0], {}, 0).chain
    stage: Any = chain[-1].stage
    weights: Weights = {}
    if earlier := chain[:-1]:
        features = _features(_pretrained(design), design, folder, loaders)
        weights = fit(earlier, split, on_device(features, split), {}, lambda _: None)
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(chain[-1].seed)
    context = make_context(
        chain,
        split,
        device,
        features=torch.Tensor,
        network=lambda: _pretrained(design),
        fill=lambda link, module: module.load_state_dict(weights[link.name]),
    )
    photos = Photos(design, folder, split.train_rows, augment=stage.augmentation != "none")

    def load(table: np.ndarray) -> Iterator[Tensor]:
        loader = DataLoader(
            photos, batch_sampler=table.tolist(), num_workers=loaders, pin_memory=device.type == "cuda"
        )
        return (images.to(device, non_blocking=True) for images in loader)

    losses = []
    for due, loss in train(chain[-1], stage.build(context).to(device), context, load):
        losses.append(loss)
        if due:
            break
    return {"quality": float(torch.stack(losses).mean())}


def _pretrained(design: ResolvedStudy) -> nn.Module:
    assert design.backbone
    return design.backbone.network(pretrained=True).to(default_device())


@torch.inference_mode()
def _features(network: nn.Module, design: ResolvedStudy, folder: Path, loaders: int) -> np.ndarray:
    network.eval()
    photos = Photos(design, folder, np.arange(len(design.dataset.labels)), augment=False)
    batches = DataLoader(photos, 256 if torch.cuda.is_available() else 8, num_workers=loaders)
    return torch.cat([network(images.to(default_device()) / 255).cpu() for images in batches]).numpy()


def extraction(design: ResolvedStudy, folder: Path, loaders: int) -> dict[str, Any]:
    network = _pretrained(design)
    started = time.time()
    features = _features(network, design, folder, loaders)
    seconds, fold, scores = time.time() - started, design.folds[0], list[float]()
    fit(
        design.trial_job(fold, design.rounds[0], {}).chain,
        fold.search,
        on_device(features, fold.search),
        {},
        scores.append,
    )
    return {"steady": seconds / len(features), "quality": scores[-1]}
