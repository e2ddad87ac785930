"""Backbones and heads as a run holds them, and loading a backbone by its name."""

import warnings

# The hub's client imports this, and in a notebook without ipywidgets it would ask for them, though it works without.
with warnings.catch_warnings(action="ignore"):
    import tqdm.auto  # noqa: F401
