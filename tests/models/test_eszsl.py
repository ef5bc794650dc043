import numpy as np

from models.baselines.eszsl import ESZSL
from tests.toys import make_context


def test_the_solution_is_the_closed_form():
    context, stage = make_context(), ESZSL(γ=3, λ=0.5)
    stage.solve(model := stage.build(context), context)
    X, A, Y = context.features.numpy(), context.seen_vectors.numpy(), np.eye(5)[context.labels]
    W = np.linalg.inv(X.T @ X + 3 * np.eye(6)) @ X.T @ Y @ A @ np.linalg.inv(A.T @ A + 0.5 * np.eye(4))
    np.testing.assert_allclose(
        model(context.features).unseen, X @ W @ context.unseen_vectors.numpy().T, atol=1e-5
    )
