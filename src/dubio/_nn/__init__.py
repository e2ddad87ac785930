"""Torch modules: losses, networks and batched crops."""
