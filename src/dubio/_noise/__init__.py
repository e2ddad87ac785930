"""The model of how labels go wrong, its fit, and label issues. It needs no torch."""
