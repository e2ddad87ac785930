"""The loop of checks on a run: why each was shown, and which figures they support."""

import numpy as np
import pandas as pd
import pytest

import dubio
from dubio._run.check_log import read_checks


def ends(model):
    return [figure[end] for figure in model.figures().values() for end in ("low", "high")]


def wrong_left(model, shop):
    issues = model.label_issues()
    return np.mean(issues.given != issues.path.map(shop.truth))


def test_spot_checks_give_intervals_that_outlast_another_process_and_another_seed(shop, run, backbone):
    cards = dubio.load(run).next_checks(90)
    assert (cards.reason == "spot check").tolist() == [False, False, True] * 30
    (model := dubio.load(run)).check(cards.path, cards.path.map(shop.truth))
    assert [check.reason for check in read_checks(run)] == ["model", "model", "random"] * 30
    share = model.figures()["wrong_share"]
    assert share["low"] <= wrong_left(model, shop) <= share["high"] < share["low"] + 0.3

    again = dubio.train(shop.photos, out=run, model=backbone, overwrite=True, seed=5, tune=False)
    assert ends(again) == pytest.approx(ends(model), abs=0.06)


def test_a_table_of_cards_keeps_its_reasons_and_the_users_own_table_is_no_sample(shop, run):
    cards = pd.DataFrame(dubio.load(run).next_checks(30)).assign(label=lambda table: table.path.map(shop.truth))
    own = dubio.train(shop.photos, corrections=cards[["path", "label"]], model=dubio.load(run)._run.settings.model)
    assert ends(own) == [None] * 4
    assert own.label_issues().checked.sum() == 30
    assert None not in ends(dubio.update(run, corrections=cards))


def test_sure_mistakes_are_accepted_in_bulk_and_do_not_pass_for_checks(shop, run):
    model = dubio.load(run)
    sure, before = model.sure_mistakes(), wrong_left(model, shop)
    assert np.mean(sure.suggested == sure.path.map(shop.truth)) > 0.9
    model.check(sure.path, sure.suggested, bulk=True)
    assert {check.reason for check in read_checks(run)} == {"bulk"}
    for each in (model, dubio.update(run)):
        assert wrong_left(each, shop) < before / 2
        assert not each.label_issues().checked.any()
        assert ends(each) == [None] * 4
        assert set(each.sure_mistakes().path).isdisjoint(sure.path)
        assert set(sure.path) <= set(each.next_checks(1000).path)
    dubio.load(run).clean(shop.photos, out="clean.csv")
    assert pd.read_csv("clean.csv").label_source.value_counts()["suggested"] == len(sure)
