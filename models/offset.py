"""Calibrated stacking (Chao et al. 2016), for any method whose seen and unseen scores are comparable."""

from orchestrator.core.stage import Threshold


class Offset(Threshold):
    """γ is taken off every seen class's score."""

    field = "γ"
    plain = 0.0

    γ: float = 0.0
