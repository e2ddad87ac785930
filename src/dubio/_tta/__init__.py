"""Test-time augmentation: crops, votes, adaptive views, and the swarm that tunes them."""
