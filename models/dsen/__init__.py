"""DSEN: the Domain-Specific Embedding Network (Min et al. 2019). Its "domains" are seen and unseen."""

from models.dsen.stages import FineTune, Gate, Heads

__all__ = ["FineTune", "Gate", "Heads"]
