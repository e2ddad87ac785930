"""Train an image classifier from partly wrong labels."""
