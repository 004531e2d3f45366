"""Figures of labelled results."""

from qjax.plot.decomposition import terms

__all__ = ["terms"]
