"""Backbones, heads, the classifier that joins them, and the loss."""
