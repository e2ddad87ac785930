"""One file for each verb that has work of its own."""
