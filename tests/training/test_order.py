import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.data.order import Order


@given(st.integers(1, 40), st.integers(1, 50), st.integers(0, 20))
def test_batches_depend_on_the_position_alone(rows, size, first):
    def order():
        return Order(np.zeros(rows, dtype=int), size, balanced=False, seed=3)

    whole = order().batches(0, first + rows)
    assert (order().batches(first, rows) == whole[first:]).all()
    assert sorted(whole.ravel()[:rows]) == list(range(rows))


def test_a_balanced_batch_is_laid_out_domain_by_domain():
    domains = np.array([0, 1, 2] * 4 + [2] * 50)
    order = Order(domains, 7, balanced=True)
    assert (domains[order.batches(0, 9)] == [0, 0, 1, 1, 2, 2]).all()
    assert order.steps_per_epoch == 2
