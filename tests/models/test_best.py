from dataclasses import replace

import numpy as np
import pytest
import torch

from models import geometry
from models.best import KernelRidge, Moments
from tests.models.fitting import fit, unit_rows
from tests.toys import make_context


def best(context, **settings):
    moments = fit(Moments(), context)
    return fit(KernelRidge(**settings), replace(context, model=lambda name: moments))


def all_scores(model, x):
    scores = model(x)
    return torch.cat([scores.seen, scores.unseen], dim=1).numpy()


def test_scores_match_the_equations_worked_out_with_a_matrix_inverse(monkeypatch):
    monkeypatch.setattr(geometry, "CHUNK", 16)
    context = make_context(rows=43)
    X, y, A = unit_rows(context.features.numpy()), context.labels.numpy(), context.vectors.numpy()
    M = np.stack([X[y == c].mean(0) for c in range(5)])
    within = np.cov((X - M[y]).T)
    metric = np.linalg.inv(within * 6 / np.trace(within) + 0.2 * np.eye(6))

    def lengths(rows):
        return np.sqrt(np.einsum("ij,jk,ik->i", rows, metric, rows))[:, None]

    a = unit_rows(np.sign(A) * np.sqrt(np.abs(A)))
    a = unit_rows(a - a[:5].mean(0))
    K = np.exp(-np.square(a[:, None] - a[:5]).sum(2)) / 2  # a Gaussian, for a sharpness of 2
    targets, x = M - M.mean(0), X[:7] - M.mean(0)
    P = K @ np.linalg.inv(K[:5] + np.diag(0.1 + 3 / np.bincount(y))) @ (targets / lengths(targets))
    expected = (x / lengths(x)) @ metric @ (P / lengths(P)).T

    model = best(context, shrinkage=0.2, power=0.5, sharpness=2, λ=0.1, ν=3)
    np.testing.assert_allclose(all_scores(model, context.features[:7]), expected, atol=1e-5)


def test_whitening_sees_past_a_nuisance_that_dwarfs_the_classes():
    torch.manual_seed(0)
    context = make_context(seen=20, unseen=5, width=12, rows=1000)
    mapping, nuisance = torch.randn(4, 12), torch.randn(12)

    def draw(labels):
        return 20 + context.vectors[labels] @ mapping + 4 * torch.randn(len(labels), 1) * nuisance

    context, labels = replace(context, load_features=lambda: draw(context.labels)), torch.arange(500) % 5
    x = draw(labels + 20)

    def accuracy(shrinkage):
        return (best(context, shrinkage=shrinkage)(x).unseen.argmax(1) == labels).float().mean()

    assert accuracy(0.01) > 0.9 > 0.75 > accuracy(1e4)


def test_a_seen_class_without_samples_is_treated_like_an_unseen_one():
    context = make_context()
    vectors = torch.cat([context.seen_vectors[:4], context.unseen_vectors[:1]])
    context = replace(context, seen_vectors=vectors, labels=context.labels % 4)
    scores = best(context)(context.features)
    torch.testing.assert_close(scores.seen[:, 4], scores.unseen[:, 0])
    assert scores.seen.std(0).min() > 0.1


def test_one_sample_a_class_is_enough():
    context = make_context(rows=5)
    assert best(context, λ=0.01, ν=0)(context.features).seen.argmax(1).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("change", ["the features' scale", "the number of samples"])
def test_scores_keep_their_scale_so_that_an_offset_carries_over(change):
    context = make_context()
    x, y = context.features, context.labels
    other_x, other_y = (100 * x, y) if "scale" in change else (x.repeat(3, 1), y.repeat(3))
    other = replace(context, labels=other_y, load_features=lambda: other_x)
    np.testing.assert_allclose(
        all_scores(best(other, ν=0), other_x[:40]), all_scores(best(context, ν=0), x), atol=1e-5
    )


def test_a_score_depends_neither_on_other_samples_nor_on_other_unseen_classes():
    context = make_context()
    model = best(context)
    fewer = KernelRidge().build(replace(context, unseen_vectors=context.unseen_vectors[:1]))
    fewer.load_state_dict(model.state_dict())
    expected = all_scores(model, context.features)[:1, :6]
    np.testing.assert_allclose(all_scores(fewer, context.features[:1]), expected, atol=1e-6)
