"""dubio's noise model on another classifier's probabilities, for digits with a fifth of the labels made wrong."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import dubio

features, true = load_digits(return_X_y=True)
random = np.random.default_rng(0)
labels = np.where(random.random(len(true)) < 0.2, (true + random.integers(1, 10, len(true))) % 10, true)

classifier, folds = LogisticRegression(C=0.1), StratifiedKFold(5, shuffle=True, random_state=0)
probabilities = cross_val_predict(classifier, features / 16, labels, cv=folds, method="predict_proba")

noise = dubio.NoiseModel(labels, probabilities)
print(noise.label_issues().head())

for _ in range(5):
    cards = noise.next_checks(20)
    noise.check(cards.index, true[cards.index])  # A person would look at these images.
print("Wrong labels left: about {:.1%} ({:.1%} to {:.1%}).".format(noise.wrong_share, *noise.wrong_share_range))
print("True accuracy: about {:.1%} ({:.1%} to {:.1%}).".format(*noise.accuracy()))

answered = noise.calibrate(probabilities).max(1) >= noise.threshold(max_error=0.03)
print(f"At 3% error it answers {answered.mean():.0%}.")
