"""The terms of a loss, and the speed on images, as the curve records them."""

import itertools
from types import SimpleNamespace

import pytest
import torch

from models.baselines.psr import PSR
from models.compatibility import Compatibility
from models.compatibility.parts import Part
from models.dsen import Heads
from orchestrator.core.store import Store
from orchestrator.training import meters
from orchestrator.training.checkpoint import Checkpoint
from orchestrator.training.inference import Diverged
from orchestrator.training.meters import LossMeter
from orchestrator.training.recipe import Phase, Recipe, Update, adam, total_loss
from tests.toys import Linear
from tests.training.test_loop import Adversarial, assert_same, start, trained

HEADS = Heads(steps=20, hidden=8, batch_size=16, warm_up=0.5)  # the third report spans both phases


class EveryStep(Checkpoint):
    def is_due(self, *, at_milestone):
        return True


def stage_with(loss_of, repeats=1):
    """Four steps and two reports of `loss_of(a zero with a gradient, batch)`."""

    class Stage(Linear):
        def recipe(self, model, context):
            def loss(batch):
                return loss_of(0 * model.linear[1].weight.sum(), batch)

            update = Update("total", loss, adam(model.parameters(), self.lr), repeats)
            return Recipe([Phase(4, [update])], 8, reports=2)

    return Stage()


def terms_of(entry):
    return {
        key.removeprefix("loss/total."): value
        for key, value in entry.items()
        if key.startswith("loss/total.")
    }


def test_each_term_is_its_mean_since_the_last_report():
    stage = stage_with(lambda zero, batch: {"fixed": zero + 2, "rising": zero + 4 * batch.progress})
    assert trained(stage).curve == [
        {"step": 2, "loss/total": 2.5, "loss/total.fixed": 2, "loss/total.rising": 0.5},
        {"step": 4, "loss/total": 4.5, "loss/total.fixed": 2, "loss/total.rising": 2.5},
    ]


def test_terms_add_up_to_the_loss_where_phases_have_different_ones():
    curve = trained(HEADS).curve
    assert list(terms_of(curve[0])) == ["L_svs", "L_sr_seen", "L_ddc_seen"]
    assert set(terms_of(curve[2])) - set(terms_of(curve[0])) == {"L_sr_unseen", "L_ddc_unseen"}
    for entry in curve:
        assert sum(terms_of(entry).values()) == pytest.approx(entry["loss/total"], abs=1e-5)


@pytest.mark.parametrize("stop", [3, 10, 11])
def test_a_resumed_stage_has_exactly_the_same_terms(tmp_path, stop):
    list(itertools.islice(start(HEADS, checkpoint=EveryStep(Store(tmp_path), "key"))[1], stop))
    assert trained(HEADS, checkpoint=Checkpoint(Store(tmp_path), "key")).curve == trained(HEADS).curve


def test_a_checkpoint_without_terms_resumes(tmp_path, monkeypatch):
    with monkeypatch.context() as released:
        state = LossMeter.state
        released.setattr(LossMeter, "state", lambda self: {"losses": state(self)["losses"]})
        list(itertools.islice(start(HEADS, checkpoint=EveryStep(Store(tmp_path), "key"))[1], 3))
    resumed, unbroken = trained(HEADS, checkpoint=Checkpoint(Store(tmp_path), "key")), trained(HEADS)
    assert_same(resumed, unbroken)
    assert resumed.curve[0]["loss/total"] == unbroken.curve[0]["loss/total"]
    assert resumed.curve[1:] == unbroken.curve[1:]


@pytest.mark.parametrize(
    ("loss", "complaint"),
    [
        ({}, "one or more named terms"),
        (None, "not None"),
        ({"off": 0.0}, "'off' .* is 0.0"),
        ({"each": torch.ones(3)}, r"'each' .* shape \(3,\)"),
    ],
)
def test_a_wrong_loss_is_explained(loss, complaint):
    with pytest.raises(TypeError, match=complaint):
        total_loss(loss)


def test_a_term_that_is_not_finite_ends_the_trial():
    with pytest.raises(Diverged, match="the total loss is nan by step 2"):
        trained(stage_with(lambda zero, batch: {"sound": zero, "broken": zero / 0}))


def test_the_speed_on_images_leaves_out_all_but_training(tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(meters, "time", clock)

    def taking(seconds, result=None):
        def call(*_):
            clock.now += seconds
            return result

        return call

    monkeypatch.setattr(Checkpoint, "save", taking(100))
    training, steps = start(
        stage_with(lambda zero, batch: zero, repeats=3),
        pixels=taking(0.5, torch.zeros(8, 3, 2, 2)),
        validate=taking(100, {}),
        on_report=taking(100),
        checkpoint=EveryStep(Store(tmp_path), "key"),
    )
    for _ in steps:
        clock.now += 100  # another trial's turn
    assert [entry["images_per_second"] for entry in training.curve] == [16, 16]


def test_every_report_is_announced_even_the_one_that_stops_the_trial():
    heard = []
    training = trained(Adversarial(), on_report=heard.append, should_stop=lambda curve: len(curve) == 2)
    assert heard == [training.curve[:1], training.curve[:2]]


def test_a_subclass_that_extends_a_loss_with_terms_trains_on_its_own_loss():
    class Shifted(PSR):
        def loss(self, model, x, y):
            return super().loss(model, x, y) + 10

    plain, shifted = (trained(kind(steps=5, hidden=8)).curve[-1] for kind in (PSR, Shifted))
    assert list(terms_of(plain)) == ["O1", "O2", "O3"]
    assert shifted["loss/total"] == pytest.approx(plain["loss/total"] + 10)


def test_parts_with_one_term_are_named_by_their_class_and_none_is_lost():
    class One(Part):
        def forward(self, batch, f):
            return f.new_ones(())

    class Mine(Compatibility):
        def parts(self, shared):
            return [One(shared), One(shared)]

    terms = terms_of(trained(Mine(steps=2, train_backbone=False)).curve[-1])
    assert list(terms) == ["compatibility", "One"] and terms["One"] == 2
