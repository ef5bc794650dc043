"""Intervals and paired differences, against simulations in which the truth is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from orchestrator.core.metrics import Predictions, harmonic_mean
from orchestrator.core.uncertainty import Estimate, Measurement

N_SEEN, N_CLASSES, REPEATS = 12, 20, 1500


def answers(is_right, labels):
    given = np.where(is_right, labels, -1)
    return Predictions(given, given, np.zeros(len(labels))), 0.0


class World:
    """A sample is answered rightly if its class's skill, its own ease and a seed's luck add up to over 0.

    A seed has luck on each sample, and a `shift` on all of them at once.
    """

    def __init__(self, luck, shift, sizes=(5, 60)):
        self.random, self.luck, self.shift = np.random.default_rng(0), luck, shift
        self.skill = self.random.normal(0.3, 0.6, N_CLASSES)
        self.labels = np.repeat(np.arange(N_CLASSES), self.random.integers(*sizes, N_CLASSES))

    def truth(self, metric, gain=0.0):
        accuracy = 100 * stats.norm.cdf((self.skill + gain) / np.sqrt(1 + self.luck**2 + self.shift**2))
        u, s = accuracy[N_SEEN:].mean(), accuracy[:N_SEEN].mean()
        return {"ZSL": u, "S": s, "H": harmonic_mean(u, s)}[metric]

    def draw_samples(self):
        return self.skill[self.labels] + self.random.normal(size=len(self.labels))

    def measure(self, metric, ease, seeds):
        luck = self.random.normal(0, self.luck, (seeds, len(ease)))
        is_right = ease + luck + self.random.normal(0, self.shift, (seeds, 1)) > 0
        return Measurement.of(metric, [answers(each, self.labels) for each in is_right], self.labels, N_SEEN)


def coverage(truth, draw):
    estimates = (draw().estimate for _ in range(REPEATS))
    return 100 * np.mean([abs(each.mean - truth) <= each.half_width() for each in estimates])


@pytest.mark.parametrize(
    ("metric", "seeds", "luck", "shift"),
    [
        pytest.param("H", 1, 0, 0, id="deterministic"),
        pytest.param("ZSL", 1, 0.7, 0, id="one seed"),
        pytest.param("H", 3, 0.7, 0, id="seeds err on different samples"),
        pytest.param("H", 3, 0.7, 0.1, id="seeds differ a little"),
        pytest.param("S", 3, 0.3, 0.3, id="seeds differ most"),
        pytest.param("H", 5, 0.7, 0.15, id="five seeds"),
    ],
)
def test_the_interval_covers_the_truth(metric, seeds, luck, shift):
    world = World(luck, shift)
    assert (
        93 <= coverage(world.truth(metric), lambda: world.measure(metric, world.draw_samples(), seeds)) <= 97
    )


def test_so_does_that_of_a_mean_over_folds():
    world = World(0.5, 0.05)

    def draw():
        return Measurement.of_mean([world.measure("ZSL", world.draw_samples(), 3) for _ in range(2)])

    assert 93 <= coverage(world.truth("ZSL"), draw) <= 97


@pytest.mark.parametrize(("luck", "shift", "gain"), [(0.5, 0, 0.2), (0.5, 0.05, 0), (0.7, 0.15, 0.2)])
def test_and_that_of_a_paired_difference(luck, shift, gain):
    world = World(luck, shift)

    def draw():
        ease = world.draw_samples()
        return world.measure("H", ease + gain, 3) - world.measure("H", ease, 3)

    assert 93 <= coverage(world.truth("H", gain) - world.truth("H"), draw) <= 97


def test_pairing_finds_a_gain_that_separate_intervals_hide():
    world = World(0, 0, sizes=(100, 101))
    ease = world.draw_samples()
    better, worse = world.measure("H", ease + 0.05, 1), world.measure("H", ease, 1)
    assert 0 < better.estimate.mean - worse.estimate.mean < better.estimate.half_width()
    assert (better - worse).estimate.p_value() < 0.001
    assert (better - better).estimate.p_value() == 1


def test_the_stored_parts_of_folds_give_the_interval_of_their_mean():
    world = World(0.5, 0.05, sizes=(100, 101))
    folds = [world.measure("H", world.draw_samples(), 3) for _ in range(4)]
    stored = sum(fold.sampling for fold in folds) / 4**2
    assert stored == pytest.approx(Measurement.of_mean(folds).sampling)


def test_a_perfect_score_on_few_samples_is_not_certain():
    labels = np.repeat([0, 1], 20)
    estimate = Measurement.of("ZSL", [answers(labels >= 0, labels)], labels, 0).estimate
    exact = stats.binomtest(40, 40).proportion_ci()
    assert estimate.mean - estimate.half_width() == pytest.approx(100 * exact.low, abs=1)


def test_classes_of_one_sample_still_vary():
    labels = np.arange(400)
    estimate = Measurement.of("ZSL", [answers(labels % 2 == 0, labels)], labels, 0).estimate
    assert estimate.half_width() == pytest.approx(1.96 * 50 / 400**0.5, rel=0.03)


@given(st.lists(st.floats(-20, 20), min_size=1, max_size=5), st.floats(0.01, 9), st.integers(1, 10))
def test_a_difference_is_significant_exactly_when_its_interval_leaves_out_zero(scores, variance, comparisons):
    estimate = Estimate(scores, variance)
    assert (estimate.p_value(comparisons) < 0.05) == (abs(estimate.mean) > estimate.half_width(comparisons))
    assert estimate.half_width(comparisons) >= estimate.half_width()


def test_with_no_error_from_samples_it_is_students_test():
    estimate = Estimate([1.0, 2.0, 4.0], 1e-12)
    assert estimate.p_value() == pytest.approx(stats.ttest_1samp(estimate.scores, 0).pvalue)
    assert estimate.half_width() == pytest.approx(estimate.seed_half_width) == pytest.approx(3.7946, abs=1e-4)
