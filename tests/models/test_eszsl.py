import numpy as np
import pytest

from models.baselines.eszsl import ESZSL
from orchestrator import Sweep
from orchestrator.core.errors import UserError
from orchestrator.search.resolving import resolve
from tests.models.fitting import fit
from tests.toys import make_context


def test_the_solution_is_the_closed_form():
    context, stage = make_context(), ESZSL(γ=3, λ=0.5)
    model = fit(stage, context)
    X, A, Y = context.features.numpy(), context.seen_vectors.numpy(), np.eye(5)[context.labels]
    W = (
        np.linalg.inv(X.T @ X + 3 * np.mean(X**2) * np.eye(6))
        @ X.T
        @ Y
        @ A
        @ np.linalg.inv(A.T @ A + 0.5 * np.eye(4))
    )
    np.testing.assert_allclose(
        model(context.features).unseen, X @ W @ context.unseen_vectors.numpy().T, atol=1e-5
    )


@pytest.mark.parametrize(("name", "wrong"), [("eszsl", True), ("sae", False)])
def test_the_products_of_other_features_are_refused(toy_data, tmp_path, name, wrong):
    with pytest.raises(UserError, match=f"needs the earlier stage .*unit_length={not wrong}"):
        resolve(Sweep(name, toy_data, set={"gram.unit_length": wrong}, workspace=tmp_path))
