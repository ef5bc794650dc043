import itertools
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from models.dsen import Heads
from orchestrator.core.store import Store
from orchestrator.training import checkpoint
from orchestrator.training.checkpoint import Checkpoint
from orchestrator.training.device import Lane, reseed
from orchestrator.training.loop import Hooks, Training
from orchestrator.training.recipe import Phase, Recipe, Update, adam, cosine, sgd
from orchestrator.training.stages import Trained
from tests.toys import make_context
from tests.training.stepping import steps_of

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
SHIFT = 3.0


class Adversarial(Trained):
    """Two optimisers: a generator learns where the features lie from a critic alone."""

    scores = False
    capturable = True

    steps: int = 12

    def build(self, problem):
        return nn.Linear(2, problem.n_features)

    def recipe(self, generator, context):
        critic = nn.Linear(context.n_features, 1).to(context.device)

        def fake():
            return generator(torch.randn(16, 2, device=context.device))

        def critic_loss(batch):
            return F.softplus(-critic(batch.features + SHIFT)).mean() + F.softplus(critic(fake())).mean()

        updates = [
            Update("critic", critic_loss, sgd(critic.parameters(), 0.1, momentum=0.5, weight_decay=0.1), 2),
            Update("generator", lambda _: -critic(fake()).mean(), adam(generator.parameters(), 0.05)),
        ]
        return Recipe([Phase(self.steps, updates, cosine)], 16, aids=critic, reports=3)


def start(stage, device="cpu", seed=0, **hooks):
    device = torch.device(device)
    lane = Lane(device)
    with lane.active():
        context = make_context(device=device)
        reseed(device, seed)
        training = Training(stage, stage.build(context).to(device), context, seed, Hooks(**hooks))

    return training, steps_of(training, lane)


def trained(*arguments, **options):
    training, steps = start(*arguments, **options)
    list(steps)
    return training


def assert_same(one, other, **tolerance):
    tolerance = tolerance or {"rtol": 0, "atol": 0}
    torch.testing.assert_close(one.modules.state_dict(), other.modules.state_dict(), **tolerance)


@pytest.mark.parametrize("device", DEVICES)
def test_two_optimisers_train_a_gan(device):
    training = trained(Adversarial(steps=300), device)
    real_mean = make_context(device=device).features.mean(0) + SHIFT
    assert (training.modules[0].bias - real_mean).abs().max() < 0.5
    assert [set(entry) for entry in training.curve] == [{"step", "loss/critic", "loss/generator"}] * 3


def test_the_loop_is_the_one_that_a_user_would_write():
    class Regression(Trained):
        def build(self, problem):
            return nn.Linear(problem.n_features, problem.n_seen)

        def recipe(self, model, context):
            def loss(batch):
                return F.cross_entropy(model(batch.features), batch.labels)

            return Recipe([Phase(8, [Update("total", loss, adam(model.parameters(), 0.1))], cosine)], 40)

    training, context = trained(Regression(precision="float32")), make_context()
    torch.manual_seed(0)
    model = nn.Linear(6, 5)
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
    for _ in range(8):
        optimizer.zero_grad()
        F.cross_entropy(model(context.features), context.labels).backward()
        optimizer.step()
        schedule.step()
    torch.testing.assert_close(training.modules[0].state_dict(), model.state_dict(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("stage", [Adversarial(), Heads(steps=12, hidden=8, batch_size=16)])
@pytest.mark.parametrize("stop", [3, 8, 10])
def test_a_resumed_stage_ends_exactly_like_an_unbroken_one(tmp_path, monkeypatch, device, stage, stop):
    monkeypatch.setattr(checkpoint.Checkpoint, "is_due", lambda self, **_: True)
    _, steps = start(stage, device, checkpoint=Checkpoint(Store(tmp_path), "key"))
    list(itertools.islice(steps, stop))
    resumed, steps = start(stage, device, checkpoint=Checkpoint(Store(tmp_path), "key"))
    assert len(list(steps)) == 12 - stop
    unbroken = trained(stage, device)
    assert_same(resumed, unbroken, **({} if device == "cpu" else {"rtol": 1e-3, "atol": 1e-3}))
    assert resumed.curve == [pytest.approx(entry, rel=1e-3) for entry in unbroken.curve]


@pytest.mark.parametrize("device", DEVICES)
def test_trials_that_take_turns_do_not_disturb_each_other(device):
    packed = [start(Adversarial(), device, seed) for seed in range(3)]
    list(zip(*(steps for _, steps in packed), strict=True))
    for seed, (training, _) in enumerate(packed):
        assert_same(training, trained(Adversarial(), device, seed))
    assert not torch.equal(packed[0][0].modules[0].weight, packed[1][0].modules[0].weight)


@pytest.mark.parametrize(
    ("cost", "milestone", "otherwise"), [(0.05, 0, 60), (0.6, 25, 60), (4.1, 200, 200), (120, 600, 600)]
)
def test_checkpoints_take_a_small_share_of_the_time(tmp_path, monkeypatch, cost, milestone, otherwise):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, time=lambda: clock.now)
    monkeypatch.setattr(checkpoint, "time", clock)
    monkeypatch.setattr(checkpoint, "serialise", lambda _: setattr(clock, "now", cost) or b"")
    saver = Checkpoint(Store(tmp_path), "key")
    assert saver.is_due(at_milestone=True) and not saver.is_due(at_milestone=False)
    saver.save(nn.Module(), [], {})
    for at_milestone, wait in ((True, milestone), (False, otherwise)):
        for early in (True, False):
            clock.now = cost + wait + (-1 if early else 1)
            assert saver.is_due(at_milestone=at_milestone) != early


def test_a_stop_ends_training_at_that_report():
    assert trained(Adversarial(), should_stop=lambda curve: len(curve) == 2).step == 8


@pytest.mark.gpu
@pytest.mark.parametrize("stage", [Adversarial(steps=40), Heads(steps=40, hidden=8)])
def test_a_captured_step_matches_the_eager_one(stage):
    stage = stage.replace(precision="float32")
    notices = []
    captured = trained(stage, "cuda:0", on_notice=notices.append)
    assert not notices
    assert_same(captured, trained(stage.replace(capture=False), "cuda:0"), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_the_fast_path_matches_float32(device):
    fast, plain = (
        trained(Heads(steps=40, hidden=32, precision=each), device) for each in ("auto", "float32")
    )
    assert fast.curve == [pytest.approx(entry, abs=0.02) for entry in plain.curve]
