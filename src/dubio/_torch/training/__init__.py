"""The one training loop, the trainer of whole networks, and the methods."""
