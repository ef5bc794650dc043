"""A backbone and a semantic projector, trained with one compatibility loss and any regularisers."""

from models.compatibility.network import Projector
from models.compatibility.stage import Compatibility

__all__ = ["Compatibility", "Projector"]
