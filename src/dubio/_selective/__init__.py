"""Selective prediction: the estimated and the certified risk, and prediction sets. It needs no torch."""
