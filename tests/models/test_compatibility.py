import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from models.compatibility import Compatibility
from models.compatibility.episodic import EpiFCR, next_domains
from models.compatibility.losses import LOSSES
from models.compatibility.mixing import Curriculum, Mixing, partners
from models.compatibility.parts import DANN, Rotation, Shared, ramp, reverse_gradient, rotate
from orchestrator.core.errors import UserError
from orchestrator.training.recipe import Batch, total_loss
from tests.toys import make_context

K, B = 3, 30


@pytest.fixture
def shared():
    torch.manual_seed(0)
    context = make_context(rows=B, domains=K)
    model = Compatibility(adapter=4).build(context)
    nn.init.normal_(model.adapter.up.weight)
    nn.init.normal_(model.p.weight)
    return Shared(context, model, lambda scores, labels: LOSSES["spnet"](scores, labels, 1.0))


def whole_batch(shared, progress=0.5):
    return Batch(shared.context, torch.arange(B), torch.tensor(progress), None)


def reached(loss, module):
    gradients = torch.autograd.grad(loss, list(module.parameters()), retain_graph=True, allow_unused=True)
    return any(each is not None and each.any() for each in gradients)


def test_the_three_losses_by_hand():
    scores, labels = torch.tensor([[2.0, 1.5, 3.0, 0.0], [0.0, 5.0, 1.0, 2.0]]), torch.tensor([0, 1])
    assert LOSSES["devise"](scores, labels, 1.0).tolist() == [0.5 + 2, 0]
    assert LOSSES["devise"](scores, labels, 0.25).tolist() == [1.25, 0]
    assert LOSSES["ale"](scores, labels, 1.0).tolist() == [2.5 * (1 + 1 / 2) / 2, 0]
    expected = math.log(sum(map(math.exp, [2, 1.5, 3, 0]))) - 2
    assert LOSSES["spnet"](scores, labels, 1.0)[0].item() == pytest.approx(expected)


def test_a_score_is_the_projection_times_the_class_vector():
    context = make_context()
    model, f = Compatibility().build(context), context.features
    direct = (f @ model.p.weight.T + model.p.bias) @ context.vectors.T
    torch.testing.assert_close(torch.cat([model(f).seen, model(f).unseen], dim=1), direct)
    torch.testing.assert_close(model.logits(f), direct[:, : context.n_seen])
    assert "a" not in model.state_dict()


def test_each_image_is_turned_by_its_own_label():
    images, turns = torch.rand(5, 3, 4, 4), torch.tensor([0, 1, 2, 3, 1])
    for image, k, turned in zip(images, turns.tolist(), rotate(images, turns), strict=True):
        assert torch.equal(turned, image.rot90(k, (1, 2)))


def test_rotation_can_be_learnt_from_the_turned_images():
    torch.manual_seed(0)
    context = make_context(rows=B, width=12)
    context.encoders[0] = nn.Flatten()
    part = Rotation(Shared(context, Compatibility().build(context), None), weight=1.0)
    images = torch.zeros(B, 3, 2, 2)
    images[..., 0, 0] = 255
    batch = Batch(context, torch.arange(B), torch.tensor(0.0), images)
    optimizer = torch.optim.Adam(part.parameters(), 0.2)
    for _ in range(30):
        optimizer.zero_grad()
        (loss := part(batch, context.features)).backward()
        optimizer.step()
    assert loss < 0.05  # chance is 1.39


def test_gradient_reversal_keeps_the_value_and_flips_the_gradient():
    x = torch.randn(4, requires_grad=True)
    reversed_ = reverse_gradient(x, torch.tensor(0.3))
    assert torch.equal(reversed_, x)
    torch.testing.assert_close(torch.autograd.grad(reversed_.square().sum(), x)[0], -0.3 * 2 * x)
    assert ramp(torch.tensor([0.0, 0.1, 1.0])).tolist() == pytest.approx([0, 0.4621, 0.9999], abs=1e-4)


def test_dann_helps_its_adversary_and_turns_the_features_against_it(shared):
    part, batch, f = DANN(shared, 2.0), whole_batch(shared, 0.1), torch.randn(B, 6, requires_grad=True)
    inputs = f, part.adversary[0].weight
    plain = torch.autograd.grad(F.cross_entropy(part.adversary(f), batch.domains), inputs)
    to_features, to_adversary = torch.autograd.grad(part(batch, f), inputs)
    torch.testing.assert_close(to_features, -2 * ramp(batch.progress) * plain[0])
    torch.testing.assert_close(to_adversary, plain[1])


def test_an_episode_never_pairs_a_domain_with_itself():
    torch.manual_seed(0)
    domains = torch.arange(B) // (B // K)
    orders = {tuple(next_domains(B, K, domains.device).tolist()) for _ in range(20)}
    assert len(orders) == K - 1
    for order in orders:
        assert sorted(order) == list(range(B))
        assert (domains[list(order)] != domains).all()


@pytest.mark.parametrize(
    ("weights", "progress", "trains_f", "trains_p"),
    [((1, 0, 0), 0.5, True, False), ((0, 1, 0), 0.5, False, True), ((0, 0, 1), 0, True, False),
     ((1, 1, 0), 0.1, False, False)],
    ids=["F", "C", "R", "warm-up"],
)  # fmt: skip
def test_each_episode_trains_one_half_of_the_shared_model(shared, weights, progress, trains_f, trains_p):
    part, batch = EpiFCR(shared, *weights), whole_batch(shared, progress)
    loss = total_loss(part.episodes(batch, shared.f(batch.inputs)))
    assert (reached(loss, shared.model.adapter), reached(loss, shared.model.p)) == (trains_f, trains_p)
    assert not reached(loss, part.adapters) and not reached(loss, part.projectors)


def test_a_specialist_learns_from_its_own_domain_alone(shared):
    part, batch = EpiFCR(shared, 1, 1, 1), whole_batch(shared)
    loss, own = part.specialists(batch), batch.domains == 1
    alone = shared.loss(part.projectors[1](part.adapters[1](batch.inputs[own])), batch.labels[own])
    weights = part.projectors[1].weight, part.adapters[1].up.weight
    assert not reached(loss, shared.model)
    torch.testing.assert_close(torch.autograd.grad(loss, weights), torch.autograd.grad(alone, weights))


@pytest.mark.parametrize("steps", [8, 56, 9600])
def test_the_mixing_curriculum_follows_its_table(steps):
    β, w = Curriculum(N=2, epochs=8).at(torch.arange(steps) / steps, β_max=2.0)
    for values, table in [(β, [0.1, 1, 2, 2, 2, 2, 2, 2]), (w, [1, 1, 1, 0.5, 0, 0, 0, 0])]:
        torch.testing.assert_close(values, torch.tensor(table).repeat_interleave(steps // 8))


def test_partners_come_from_the_own_domain_or_along_one_cycle():
    torch.manual_seed(0)
    domains = torch.arange(2000) // 400
    same = {
        w: (domains[partners(2000, 5, torch.tensor(w))] == domains).float().mean() for w in (0.0, 0.5, 1.0)
    }
    assert (same[0], same[0.5].item(), same[1]) == (0, pytest.approx(0.5, abs=0.05), 1)
    for _ in range(10):
        across = partners(2000, 5, torch.tensor(0.0))
        assert sorted(across.tolist()) == list(range(2000))
        mapping, visited = domains[across[::400]].tolist(), [0]
        while (following := mapping[visited[-1]]) != 0:
            visited.append(following)
        assert len(visited) == 5


@pytest.mark.parametrize(("curriculum", "β"), [(None, 2.0), (Curriculum(2, 8), 0.1)])
def test_mixing_weights_are_beta_distributed(shared, curriculum, β):
    _, λ = Mixing(shared, 0, 1, 2.0, curriculum).draw(6000, torch.tensor(0.0))
    assert λ.var().item() == pytest.approx(1 / (8 * β + 4), rel=0.06)


def test_mixing_is_soft_cross_entropy_on_mixed_inputs_and_features(shared):
    part, batch, model = Mixing(shared, 0.3, 2.0, 1.0, Curriculum(2, 8)), whole_batch(shared), shared.model
    f, one_hot = shared.f(batch.inputs), F.one_hot(batch.labels).float()
    torch.manual_seed(1)
    expected = 0
    for η, x, then in [(0.3, batch.inputs, model.f), (2.0, f, nn.Identity())]:
        partner, λ = part.draw(B, batch.progress)
        mixed, soft = (λ[:, None] * each + (1 - λ[:, None]) * each[partner] for each in (x, one_hot))
        expected += η * F.cross_entropy(model.seen_scores(model.p(then(mixed))), soft)
    torch.manual_seed(1)
    torch.testing.assert_close(total_loss(part(batch, f)), expected)


@pytest.mark.parametrize(
    ("fields", "n_domains", "reason"),
    [
        ({"rotation": 1, "train_backbone": False}, 3, "only shapes the backbone"),
        ({"dann": 1}, 1, "DANN compares source domains"),
        ({"λ_R": 1}, 1, "EpiFCR compares source domains"),
        ({"dann": 1, "train_backbone": False}, 3, "needs an adapter"),
    ],
)
def test_a_part_that_cannot_apply_says_why(fields, n_domains, reason):
    with pytest.raises(UserError, match=reason):
        Compatibility(**fields).check({}, n_domains)
