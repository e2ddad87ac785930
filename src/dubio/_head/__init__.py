"""The head on a frozen backbone, fitted together with the noise model on arrays of features."""

from dubio._head.fit import HeadFit, HeadStart, fit_head
from dubio._head.loss import NUMPY_METHODS
from dubio._head_cache import HeadCache

__all__ = ["NUMPY_METHODS", "HeadCache", "HeadFit", "HeadStart", "fit_head"]
