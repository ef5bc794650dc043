"""Scores on CUB's images as 1,000 ResNet logits."""

import pytest

from orchestrator import Sweep


def test_eszsl_gives_the_score_of_an_independent_implementation(real_data, workspace):
    ridge = {"eszsl.γ": 1000 / 4.1}  # its ridge, over the features' mean square
    result = Sweep(
        "eszsl_cub", data=real_data / "cub-logits", trials=0, set=ridge, workspace=workspace, local=True
    ).run()
    assert result.test["ZSL"] == pytest.approx(56.4, abs=0.06)
    assert result.data["official_features"] is False


@pytest.mark.slow
def test_dsen_reaches_its_documented_floor(real_data, workspace):
    result = Sweep("dsen_cub", data=real_data / "cub-logits", frozen=True, workspace=workspace).run()
    assert result.test["H"] >= 44
    assert result.test["ZSL"] >= 51
