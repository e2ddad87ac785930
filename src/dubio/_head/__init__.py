"""The head on a frozen backbone, fitted together with the noise model on arrays of features."""

from dubio._head.fit import FOLDS, HeadCache, HeadFit, HeadStart, fit_head

__all__ = ["FOLDS", "HeadCache", "HeadFit", "HeadStart", "fit_head"]
