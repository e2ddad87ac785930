"""The HTML pages: the report of a training or an evaluation, and the sample of `dubio review`."""
