"""The true labels that are none of a model's classes. No answer equals either, so an answer to them is wrong."""

NO_LABEL = -1  # Nobody has confirmed a label.
OTHER_CLASS = -2  # The label is a class that the model lacks.
