"""The training loop, the methods that plug into it, and inference."""
