"""Whole jobs: train, tune, calibrate, predict, evaluate, and the run folder."""
