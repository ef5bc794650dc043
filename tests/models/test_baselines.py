import math
from dataclasses import replace

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence

from models.baselines.cav import CAV
from models.baselines.cdl import CDL, refit_atoms
from models.baselines.cmt import CMT
from models.baselines.kl import KL
from models.baselines.psr import PSR
from models.baselines.sae import SAE, sylvester
from models.baselines.sezsl import SEZSL, Objectives, divergence
from models.baselines.sync import SYNC
from models.dsen import Heads
from models.dsen.supervised import Supervised
from orchestrator.core.space import contains
from orchestrator.core.study import Situation
from orchestrator.training.recipe import Batch, total_loss
from search_spaces import best, gzsl
from tests.models.fitting import fit, unit_rows
from tests.toys import make_context

BRIEF = {"steps": 5, "batch_size": 16, "precision": "float32"}
ROWS = [SAE(), CDL(), SYNC(**BRIEF), KL(**BRIEF), *(kind(hidden=8, **BRIEF) for kind in (CAV, CMT, PSR))]
each_row = pytest.mark.parametrize("stage", ROWS, ids=lambda stage: type(stage).__name__)


@pytest.fixture
def context():
    return make_context()


def arrays(context):
    return context.features.double().numpy(), context.labels.numpy(), context.vectors.double().numpy()


def loss_of(stage, model, context):
    return float(stage.loss(model, context.features, context.labels))


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, atol=tolerance)


@each_row
def test_stored_weights_serve_other_unseen_classes(stage, context):
    model = fit(stage, context)
    other = stage.build(replace(context, unseen_vectors=context.unseen_vectors[1:])).requires_grad_(False)
    other.load_state_dict(model.state_dict())
    close(other.scores(context.features), model.scores(context.features)[:, [0, 1, 2, 3, 4, 6, 7]])


@each_row
def test_the_features_scale_does_not_matter(stage, context):
    larger = replace(context, load_features=lambda: 64 * context.features)
    close(fit(stage, larger).scores(larger.features), fit(stage, context).scores(context.features), 1e-4)


@each_row
def test_empty_classes_twin_vectors_and_dead_features_leave_the_scores_finite(stage, context):
    features = torch.cat([context.features[:, :5], torch.zeros(40, 1)], dim=1)
    vectors = context.seen_vectors[[0, 0, 2, 3, 4]]
    context = replace(
        context, labels=context.labels % 4, seen_vectors=vectors, load_features=lambda: features
    )
    scores = fit(stage, context).scores(features)
    assert scores.isfinite().all() and scores.std() > 0


@pytest.mark.parametrize("name", ["sae", "cav", "cmt", "sync", "kl", "cdl", "psr", "sezsl", "best"])
def test_the_defaults_lie_in_the_search_space(name):
    study = getattr(best if name == "best" else gzsl, name)(Situation())
    settings = study.method.settings()
    space = study.rounds[0].space
    assert [path for path, values in space.items() if not contains(values, settings[path])] == []


@pytest.mark.parametrize("space", ["features", "attributes"])
def test_sae_agrees_with_scipys_sylvester_solver(space, context):
    X, y, A = arrays(context)
    X, S = unit_rows(X), A[y]
    W = scipy.linalg.solve_sylvester(S.T @ S, 0.7 * X.T @ X, 1.7 * S.T @ X)
    expected = X @ unit_rows(A @ W).T if space == "features" else unit_rows(X @ W.T) @ A.T
    close(fit(SAE(λ=0.7, space=space), context).scores(context.features), expected)


def test_a_singular_sylvester_equation_gets_its_shortest_solution():
    left, right = torch.diag(torch.tensor([1.0, 0])), torch.diag(torch.tensor([3.0, 0]))
    close(
        sylvester(*map(torch.linalg.eigh, (left, right)), torch.tensor([[8.0, 5], [6, 0]])), [[2, 5], [2, 0]]
    )


@pytest.mark.parametrize("signed", [True, False])
def test_cav_regresses_features_and_rectifies_only_unsigned_ones(signed, context):
    features = context.features if signed else context.features.relu()
    context, stage = replace(context, load_features=lambda: features), CAV(distance="euclidean", **BRIEF)
    model, (X, y, _) = fit(stage, context), arrays(context)
    P = model.φ(2 * context.vectors).numpy()
    assert P.min() < 0
    errors = np.square(X[:, None] / np.sqrt(np.square(X).mean()) - (P if signed else P.clip(0))).mean(2)
    close(model.scores(features), -errors)
    close(loss_of(stage, model, context), errors[np.arange(40), y].mean())


def test_cmt_measures_distances_among_the_class_vectors(context):
    stage, (X, y, A) = CMT(hidden=3, **BRIEF), arrays(context)
    model = fit(stage, context)
    θ1, b1, θ2, b2 = (each.numpy() for each in model.parameters())
    X = (X - X.mean(0)) / np.sqrt(X.var(0).mean())
    errors = np.square((np.tanh(X @ θ1.T + b1) @ θ2.T + b2)[:, None] / 2 - A).sum(2)
    close(model.scores(context.features), -errors)
    close(loss_of(stage, model, context), errors[np.arange(40), y].mean() / 2)


def test_sync_reaches_the_optimum_of_the_authors_objective_and_blends_phantoms(context):
    X, y, A = arrays(context)
    X, signs = unit_rows(X), 2 * np.eye(5)[y] - 1

    def objective(w):
        return np.square((1 - signs * (X @ w.reshape(5, 6).T)).clip(0)).mean() + 0.01 / 2 * w @ w

    W = scipy.optimize.minimize(objective, np.zeros(30)).x.reshape(5, 6)
    s = np.exp(-np.square(A[:, None] - A[:5]).sum(2) / 0.8**2)
    s /= s.sum(1, keepdims=True)
    model = fit(SYNC(σ=0.8, weight_decay=0.01, steps=300, batch_size=40, precision="float32"), context)
    close(model.scores(context.features), X @ (s @ np.linalg.solve(s[:5], W)).T, 2e-3)


def test_kl_polarises_both_kernels(context):
    stage, (X, y, A) = KL(σ=0.7, λ=3, lr=0.1, **BRIEF), arrays(context)
    model = fit(stage, context)
    X, A, W = unit_rows(X - X.mean(0)), unit_rows(A - A[:5].mean(0)), model.W.numpy()
    scores, loss = np.zeros((40, 8)), 0
    for i, c in np.ndindex(40, 8):
        for difference in (W.T @ X[i] - A[c], X[i] - W @ A[c]):
            k = math.exp(-difference @ difference / (2 * 0.7**2))
            scores[i, c] -= (1 - k) ** 2
            loss += (1 - k) ** 2 if c == y[i] else 3 / 4 * k**2 * (c < 5)
    close(model.scores(context.features), scores)
    close(loss_of(stage, model, context), loss / 40)


def test_cdl_lowers_its_objective_at_every_iteration(context):
    X, y, A = arrays(context)

    def objective(iterations):
        model = fit(CDL(λ=2, α=0.5, β=0.3, γ=0.05, iterations=iterations), context)
        P, Z, D1, D2 = (each.double().numpy() for each in (*model.classes(), model.D1, model.D2))
        assert max(np.linalg.norm(D1, axis=1).max(), np.linalg.norm(D2, axis=1).max()) < 1 + 1e-6
        L = np.square(P - Z @ D1).sum(1) + 2 * np.square(A - Z @ D2).sum(1) + 0.05 * np.square(Z).sum(1)
        return L[:5].sum() + 0.5 * L[5:].sum() + 0.3 * np.square(unit_rows(X) - P[y]).sum()

    assert (np.diff([objective(iterations) for iterations in range(1, 8)]) < 0).all()


def test_an_atom_is_the_least_squares_one_cut_to_unit_length():
    D = torch.zeros(3, 2)
    refit_atoms(D, torch.diag(torch.tensor([2.0, 2, 0])), torch.tensor([[1.0, 0], [6, 8], [1, 1]]))
    close(D, [[0.5, 0], [0.6, 0.8], [0, 0]])


def test_cdl_sums_cosines_over_its_three_spaces(context):
    model, (X, _, A) = fit(CDL(spaces="vas", γ=0.2), context), arrays(context)
    P, Z, D1, D2 = (each.numpy() for each in (*model.classes(), model.D1, model.D2))
    z = unit_rows(X) @ D1.T @ np.linalg.inv(D1 @ D1.T + 0.2 * np.eye(5))
    expected = sum(unit_rows(left) @ unit_rows(right).T for left, right in [(X, P), (z, Z), (z @ D2, A)])
    close(model.scores(context.features), expected)


def test_psr_mines_the_hardest_similar_and_dissimilar_sample(context):
    stage, (X, y, A) = PSR(τ=-0.2, λ1=2, λ2=0.5, candidates=12, hidden=8, **BRIEF), arrays(context)
    model, a = fit(stage, context), unit_rows(A - A[:5].mean(0))[:5]
    f = model.f(torch.tensor(a).float())
    s, δ, total = unit_rows(X - X.mean(0)) @ unit_rows(f).T, a @ a.T, 0
    assert (δ < -0.2).any() and (δ >= -0.2).sum() > 5
    for i, r in enumerate(y):
        others = [(s[j, r], δ[y[j], r]) for j in range(12) if y[j] != r]
        O1 = -s[i, r] + max([(-0.2 - d) * c for c, d in others if d < -0.2], default=0)
        O2 = max([max(-0.2 - c, 0) + max(c - d, 0) for c, d in others if d >= -0.2], default=0)
        total += O1 + 2 * O2 + 0.5 * np.square(model.g(f[r]).numpy() - a[r]).sum()
    close(loss_of(stage, model, context), total / 40)


def test_the_vaes_divergence_is_torchs():
    μ, σ = torch.tensor([[0.5, -1], [2, 0]]), torch.tensor([[1, 0.3], [2, 1]])
    close(divergence(μ, 2 * σ.log()), kl_divergence(Normal(μ, σ), Normal(0, 1)).sum(1).mean())


def test_sezsl_weighs_each_of_its_terms():
    """With G(a, z) = 2a, R(x) = x + 1, and E(x) = N(x, 1)."""
    stage = SEZSL(λ_R=0.1, λ_c=0.2, λ_reg=0.3, λ_E=0.4)
    objectives = Objectives(stage, lambda a, z=None: 2 * a, nn.ZeroPad1d((0, 1)), lambda x: x + 1)
    x, a, any_a = torch.tensor([[[5.0]], [[1.0]], [[3.0]]])
    close(list(objectives.vae(x, a).values()), [9 / 2, 25 / 2])
    close(total_loss(objectives.regressor(x, a, any_a)), (25 + 0.1 * 16) / 2)
    close(total_loss(objectives.generator(x, a, any_a)), (9 + 25 + 0.2 * 16 + 0.3 * 9 + 0.4 * 36) / 2)


def test_sezsl_generates_on_the_real_features_scale(context):
    features = 100 + 10 * context.seen_vectors[context.labels] @ context.features[:4]
    stage = SEZSL(steps=150, hidden=32, latent=2, lr=0.01, batch_size=20, precision="float32")
    generated = fit(stage, replace(context, load_features=lambda: features)).sample(context.seen_vectors)
    assert torch.cdist(generated, features[:5]).argmin(1).tolist() == [0, 1, 2, 3, 4]


def test_full_supervision_replaces_only_the_division_term(context):
    settings = {"hidden": 8, "λ2": 2, **BRIEF}
    stage = Supervised(α=0.3, **settings)
    model, batch = fit(stage, context), Batch(context, torch.arange(40), torch.zeros(()), None)
    dsen = model.dsen.requires_grad_()

    def last_loss(recipe):
        return total_loss(recipe.phases[-1].updates[0].loss(batch)).item()

    extra = last_loss(stage.recipe(model, context)) - last_loss(Heads(α=0, **settings).recipe(dsen, context))
    with torch.no_grad():
        pseudo = (
            unit_rows(dsen.embed(dsen.a_t, dsen.φ_t)) * dsen.head(context.features).norm(dim=1).mean().item()
        )
        p = dsen.p(torch.tensor(pseudo).float()).softmax(1)
        close(extra, -2 * 0.3 * np.log([p[0, 5], p[1, 6], p[2, 7]]).mean())
        seen = dsen.p(dsen.head(context.features)).softmax(1)[:, :5]
        close(model(context.features).confidence, seen.amax(1))
