"""Figures of labelled results."""

from qjax.plot.decomposition import terms
from qjax.plot.lines import curves

__all__ = ["curves", "terms"]
