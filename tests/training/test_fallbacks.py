"""Each way of going on when the fast path fails. On a CPU the failure is staged, and on a GPU it is real."""

import itertools
import warnings
from dataclasses import replace
from functools import partial

import pytest
import timm
import torch
import torch.nn.functional as F
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from orchestrator import Sweep
from orchestrator.core.errors import UserError
from orchestrator.core.store import Store
from orchestrator.training import loop, scaling
from orchestrator.training.backbone import TrainableBackbone
from orchestrator.training.checkpoint import Checkpoint
from orchestrator.training.device import Lane, reseed
from orchestrator.training.inference import Diverged
from orchestrator.training.loop import Hooks, Training
from orchestrator.training.memory import measure
from orchestrator.training.parallel import own_share
from orchestrator.training.recipe import Phase, Recipe, Update, adam, cosine, sgd
from orchestrator.training.stages import EndToEnd
from tests.toys import Linear, make_context, toy_study
from tests.training.stepping import steps_of

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
WIDTH, SIDE = 16, 16


class Critic(EndToEnd):
    """Two updates a step, with dropout, a gradient penalty and two passes through the backbone."""

    capturable = True
    scores = False

    steps: int = 6
    batch_size: int = 8
    factor: float = 1.0

    def build(self, problem):
        return nn.Sequential(nn.Dropout(0.2), nn.Linear(problem.n_features, problem.n_seen))

    def recipe(self, model, context):
        critic = nn.Sequential(nn.Linear(WIDTH, 4), nn.Tanh(), nn.Linear(4, 1)).to(context.device)

        def critic_loss(batch):
            features = batch.features.detach().requires_grad_()
            (slope,) = torch.autograd.grad(critic(features).sum(), features, create_graph=True)
            return {"score": critic(features).mean(), "penalty": (slope.norm(dim=1) - 1).square().mean()}

        def main_loss(batch):
            features = batch.features + context.encoder(batch.inputs.flip(3))
            return self.factor * F.cross_entropy(model(features), batch.labels)

        main = sgd([*model.parameters(), *context.encoder.parameters()], 0.003, momentum=0.9)
        updates = [
            Update("critic", critic_loss, adam(critic.parameters(), 0.01)),
            Update("main", main_loss, main),
        ]
        return Recipe([Phase(self.steps, updates, cosine)], self.batch_size, aids=critic, reports=2)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def small_resnet():
    options = {"channels": (8, 8, 8, WIDTH), "zero_init_last": False, "output_stride": 8}
    return timm.models.ResNet(timm.models.resnet.BasicBlock, (1, 1, 1, 1), num_classes=0, **options)


def start(stage, device="cpu", *, after=None, checkpoint=None, network=small_resnet, side=SIDE):
    """The training, with its notices, and its steps. `after` is applied to the backbone's features."""
    device, notices = torch.device(device), []
    lane = Lane(device)

    def encoder():
        return TrainableBackbone(nn.Sequential(network(), Apply(after or (lambda x: x))).to(device))

    def pixels(batch, seed):
        random = torch.Generator().manual_seed(seed[-1])
        return (
            torch.randint(256, (len(batch), 3, side, side), generator=random)[own_share()].byte().to(device)
        )

    with lane.active():
        reseed(device, 0)
        context = replace(
            make_context(width=WIDTH, rows=240, device=device), make_encoder=encoder, encoders=[]
        )
        hooks = Hooks(pixels, checkpoint=checkpoint, on_notice=notices.append)
        training = Training(stage, stage.build(context).to(device), context, 0, hooks)
    training.notices, training.encoder = notices, context.encoder

    return training, steps_of(training, lane, one_thread=True)


def trained(*arguments, **options):
    training, steps = start(*arguments, **options)
    list(steps)
    return training


def assert_same(one, other, device="cpu"):
    tolerance = 0 if device == "cpu" else 5e-3
    torch.testing.assert_close(
        one.modules.state_dict(), other.modules.state_dict(), rtol=tolerance, atol=tolerance
    )


def losses(training):
    return [value for entry in training.curve for name, value in entry.items() if name.startswith("loss/")]


@pytest.fixture
def float16(monkeypatch):
    """The device has no bfloat16, and plenty of memory."""
    monkeypatch.setattr("orchestrator.training.device.has_bfloat16", lambda device: False)
    monkeypatch.setattr(loop, "needs_float16", lambda device: True)
    monkeypatch.setattr(loop, "free_memory", lambda device: 1 << 40)


# Capturing


def failing_capture(step, inputs):
    """Runs the step's Python up to its first optimiser, which changes no weight, as in a real capture."""

    def refuse(*_):
        raise RuntimeError("Cannot copy from the CPU. It was at 0x7f00.")

    with register_optimizer_step_pre_hook(refuse):
        step(inputs)


@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_a_failed_capture_changes_nothing_and_is_told_once(monkeypatch, float16, precision):
    monkeypatch.setattr(loop, "has_graphs", lambda device: True)
    monkeypatch.setattr(loop, "capture", failing_capture)

    def run(**settings):
        training, steps = start(Critic(precision=precision, **settings))
        training.encoder._frozen_batch_norm = True  # a real capture runs no kernel, so moves no statistics
        list(steps)
        return training

    failed, off = run(), run(capture=False)
    assert_same(failed, off)
    assert losses(failed) == losses(off)
    (notice,) = failed.notices
    assert "CUDA graph (Cannot copy from the CPU)" in notice
    assert not off.notices


def waits_for_the_device(x):
    torch.cuda.synchronize()  # which torch does not see coming, so CUDA voids the capture
    return x


@pytest.mark.gpu
@pytest.mark.parametrize(
    "fault",
    [lambda x: x * torch.ones(WIDTH).to(x.device), lambda x: x + 0 * x.sum().item(), waits_for_the_device],
    ids=["copy", "item", "voided"],
)
def test_a_real_failed_capture_leaves_the_gpu_as_it_was(fault):
    stage = Critic(precision="float32", steps=8)
    eager = trained(stage.replace(capture=False), "cuda:0")
    failed = trained(stage, "cuda:0", after=fault)
    assert len(failed.notices) == 1
    assert_same(failed, eager, "cuda:0")
    later = trained(stage, "cuda:0")
    assert not later.notices
    assert_same(later, eager, "cuda:0")
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    torch.empty(1 << 30, dtype=torch.uint8, device="cuda:0")
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= before, "the allocator still thinks that a capture is under way"


class Uncapturable(Linear):
    """Its steps wait for the device. It also makes a worker without a GPU try to capture them."""

    def recipe(self, model, context):
        from orchestrator.training import loop

        loop.has_graphs = lambda device: True
        model.linear.register_forward_hook(lambda _, inputs, output: output + 0 * output.sum().item())
        return super().recipe(model, context)


def test_a_sweep_on_ray_says_once_that_capturing_failed_and_the_switch_retrains_nothing(
    toy_data, workspace, monkeypatch
):
    monkeypatch.setattr(loop, "has_graphs", loop.has_graphs)  # so that it is put back
    study = toy_study(Uncapturable(), trials=2, seeds=1)
    with warnings.catch_warnings(record=True, action="always") as caught:
        first = Sweep(study, toy_data, workspace=workspace).run()
    assert first.trials["complete"] >= 2
    assert len([each for each in caught if "linear: A step cannot be captured" in str(each.message)]) == 1

    artifacts = set(workspace.glob("artifacts/**/*"))
    again = Sweep(study, toy_data, workspace=workspace, set={"linear.capture": "false"}, local=True).run()
    assert (again.version, again.test) == (first.version, first.test)
    assert set(workspace.glob("artifacts/**/*")) == artifacts


def test_the_switch_reaches_the_stage_and_no_record():
    study = toy_study()
    off = study.fix({"linear.capture": "false"})
    assert off.method.stages["linear"].replace(lr=0.5).capture is False
    assert (off.fixed, off.method.settings()) == ({}, study.method.settings())
    with pytest.raises(UserError, match=r"linear\.capture"):
        study.search({"linear.capture": "true,false"})
    with pytest.raises(UserError, match="not allowed"):
        study.fix({"linear.capture": "perhaps"})


# Compiling


class FailsBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        raise RuntimeError("Failed to find C compiler. Please specify one.")


def no_compiler(graph, inputs):
    raise RuntimeError("Failed to find C compiler. Please specify one.")


@pytest.mark.parametrize("when", ["forward", "backward"])
def test_a_failed_compilation_changes_nothing_and_is_told_once(monkeypatch, when):
    real = torch.compile

    def compile_badly(network, **options):
        if when == "forward":
            return real(network, backend=no_compiler, **options)
        return lambda images: FailsBackward.apply(network(images))

    monkeypatch.setattr(torch, "compile", compile_badly)
    failed, steps = start(Critic(steps=2))
    failed.encoder.compile_network()
    list(steps)
    (notice,) = failed.notices
    assert "cannot be compiled" in notice
    assert "Failed to find C compiler" in notice
    assert_same(failed, trained(Critic(steps=2)))


def test_rehearsing_a_compiled_backbone_changes_nothing(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda network, **_: network)
    compiled, steps = start(Critic(steps=2))
    compiled.encoder.compile_network()
    list(steps)
    assert compiled.encoder.is_compiled
    assert_same(compiled, trained(Critic(steps=2)))


def test_a_stages_own_error_is_not_blamed_on_compiling(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda network, **_: network)
    training, steps = start(Critic(), after=lambda x: 1 / 0)
    training.encoder.compile_network()
    with pytest.raises(ZeroDivisionError):
        list(steps)
    assert not training.notices


# float16


@pytest.mark.parametrize("device", DEVICES)
def test_a_float16_backbone_learns_what_a_float32_one_does(device, float16):
    kinds = set()
    half = trained(Critic(), device, after=lambda x: kinds.add(x.dtype) or x)
    assert kinds == {torch.float16}
    assert not half.notices
    assert losses(half) == pytest.approx(losses(trained(Critic(precision="float32"), device)), abs=0.05)


def test_scaling_keeps_gradients_that_float16_would_lose(float16, monkeypatch):
    def first_layers_gradient():
        training = trained(Critic(steps=1, factor=1e-7))
        return training.encoder.network[0].conv1.weight.grad

    assert first_layers_gradient().any()
    monkeypatch.setattr(scaling, "FIRST_SCALE", 1e-2)
    assert not first_layers_gradient().any()


@pytest.mark.parametrize("device", DEVICES)
def test_steps_that_overflow_are_skipped_and_the_scale_is_resumed(device, float16, monkeypatch, tmp_path):
    monkeypatch.setattr(scaling, "FIRST_SCALE", 2.0**19)
    monkeypatch.setattr(Checkpoint, "is_due", lambda self, **_: True)
    # Memory that was never written then shows, as in the momentum of an SGD whose first step is skipped.
    monkeypatch.setattr(
        torch, "empty_like", lambda like, **options: torch.full_like(like, torch.nan, **options)
    )
    stage = Critic(steps=10)
    broken, steps = start(stage, device, checkpoint=Checkpoint(Store(tmp_path), "key"))
    untrained = broken.modules[0][1].weight.clone()
    list(itertools.islice(steps, 2))
    assert torch.equal(broken.modules[0][1].weight, untrained)
    resumed = trained(stage, device, checkpoint=Checkpoint(Store(tmp_path), "key"))
    assert not torch.equal(resumed.modules[0][1].weight, untrained)
    assert_same(resumed, trained(stage, device), device)


def test_gradients_that_no_scale_mends_fail_the_trial(float16, monkeypatch):
    monkeypatch.setattr(scaling, "FIRST_SCALE", 2 * scaling.LEAST_SCALE)
    with pytest.raises(Diverged, match="however the loss is scaled"):
        trained(Critic(), after=lambda x: x + (0 * x).sqrt())


def test_a_backbone_that_overflows_in_float16_trains_in_float32(float16):
    def large(x):
        return x * 2.0**15 * 2.0**5 / 2.0**15 / 2.0**5

    half = trained(Critic(steps=2), after=large)
    assert half.notices == ["The backbone overflows in float16, so it trains in float32."]
    assert_same(half, trained(Critic(steps=2, precision="float32"), after=large))


# Memory


def kept_bytes(training):
    """What autograd holds at the end of a pass over 8 images, beside what a checkpoint keeps to itself."""
    kept = {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        training.encoder(torch.rand(8, 3, SIDE, SIDE, device=training.modules[0][1].weight.device))
    return sum(kept.values())


def test_a_few_images_tell_what_the_batch_will_keep():
    training, _ = start(Critic())
    images = torch.rand(8, 3, SIDE, SIDE)

    def loss():
        with torch.no_grad():
            training.encoder(images)
        return training.encoder(images) + training.encoder(images)

    assert measure(loss, [training.encoder]).activations == pytest.approx(2 * kept_bytes(training), rel=0.01)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_a_batch_that_does_not_fit_is_recomputed_to_the_same_weights_and_statistics(
    device, precision, float16, monkeypatch
):
    stage = Critic(steps=4, precision=precision)
    roomy = trained(stage, device)
    monkeypatch.setattr(loop, "free_memory", lambda device: 1 << 18)
    tight = trained(stage, device)
    assert not roomy.notices
    (notice,) = tight.notices
    assert "A batch of 8 would not fit" in notice
    assert_same(tight, roomy, device)
    assert tight.encoder.network[0].layer1[0].bn1.num_batches_tracked == 3 * stage.steps
    assert kept_bytes(tight) < kept_bytes(roomy)


def test_measuring_changes_nothing(monkeypatch):
    unmeasured = trained(Critic(steps=2))
    monkeypatch.setattr(loop, "free_memory", lambda device: 1 << 40)
    assert_same(trained(Critic(steps=2)), unmeasured)


@pytest.mark.gpu
def test_two_passes_of_resnet50_at_the_papers_batch_fit_in_twelve_gigabytes(monkeypatch):
    """In float16, as on a T4. The rest of this GPU is taken up."""
    monkeypatch.setattr("orchestrator.training.device.has_bfloat16", lambda device: False)
    device, resnet50 = torch.device("cuda:0"), partial(timm.create_model, "resnet50", num_classes=WIDTH)
    torch.cuda.empty_cache()
    taken = torch.empty(
        max(torch.cuda.mem_get_info(device)[0] - (12 << 30), 0), dtype=torch.uint8, device=device
    )
    training = trained(Critic(steps=5, batch_size=120), device, network=resnet50, side=224)
    del taken
    torch.cuda.empty_cache()
    assert training.order.batch_size == 120
    assert training.encoder.recomputes
