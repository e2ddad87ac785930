"""The live review: a local server that saves each choice in the run, and a second process that learns from them."""
