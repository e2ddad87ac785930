import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dubio._noise.queue import labelling_order, with_spot_checks


@given(st.integers(0, 60), st.integers(0, 70), st.integers(0, 5), st.integers(0, 99))
def test_every_third_card_goes_down_the_random_order_and_none_comes_twice(images, count, done, seed):
    chosen, at_random = np.arange(images), np.random.default_rng(seed).permutation(images)
    cards, spot_checks = with_spot_checks(chosen, at_random, done, count)
    assert len(set(cards)) == len(cards) == min(count, images)
    assert spot_checks.tolist() == [(done + place) % 3 == 2 for place in range(len(cards))]
    for place, card in enumerate(cards):
        assert card == next(each for each in (at_random if spot_checks[place] else chosen) if each not in cards[:place])


def test_a_doubtful_image_is_labelled_first_and_its_copy_late():
    first = np.array([0.9, 0.5, 0.5, 0.6, 0.99])
    features = np.eye(5)[[0, 1, 1, 3, 4]]
    assert labelling_order(np.column_stack([first, 1 - first]), features, 9).tolist() == [1, 3, 0, 4, 2]
