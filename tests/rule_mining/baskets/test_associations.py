import io

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.rule_mining.baskets import cooccurrence

BASKET_COUNT = 8000
PRODUCT_COUNT = 300


def make_independent_lines(seed):
    """Return order lines with Zipf popularity and geometric basket sizes, whose products are drawn independently."""
    rng = np.random.default_rng(seed)
    popularity = 1 / np.arange(1, PRODUCT_COUNT + 1)
    orders = np.arange(BASKET_COUNT).repeat(rng.geometric(0.2, BASKET_COUNT))
    items = rng.choice(PRODUCT_COUNT, len(orders), p=popularity / popularity.sum())
    return pd.DataFrame({"order": orders, "product": [f"p{item}" for item in items]})


def make_planted_lines(**orders_by_product):
    planted_lines = [pd.DataFrame({"order": orders, "product": name}) for name, orders in orders_by_product.items()]
    return pd.concat([make_independent_lines(0), *planted_lines])


def mine_baskets(lines, **options):
    return fuzzytx.rules(lines, basket="order", item="product", **options).table


@pytest.mark.parametrize("seed", range(5))
def test_varying_basket_size_gives_no_rule(seed):
    assert mine_baskets(make_independent_lines(seed)).empty


def test_rare_strong_pair_is_only_association():
    rules = mine_baskets(make_planted_lines(torch=range(100, 120), battery=range(104, 130)))
    assert rules[["if_items", "then_item", "baskets"]].to_numpy().tolist() == [
        ["torch", "battery", 16],
        ["battery", "torch", 16],
    ]


@pytest.fixture(scope="module")
def interaction_lines():
    """Order lines in which gin and tonic are independent, and together imply lime."""
    has_gin, has_tonic, has_random_lime = np.random.default_rng(1).random((3, BASKET_COUNT)) < [[0.1], [0.1], [0.02]]
    has_lime = (has_gin & has_tonic) | has_random_lime
    return make_planted_lines(
        gin=np.flatnonzero(has_gin), tonic=np.flatnonzero(has_tonic), lime=np.flatnonzero(has_lime)
    )


def test_measures_match_definitions_and_no_item_is_redundant(interaction_lines, monkeypatch):
    monkeypatch.setattr(cooccurrence, "_BATCH_LINES", 3000)
    rules = mine_baskets(interaction_lines)
    incidence = pd.crosstab(interaction_lines["order"].to_numpy(), interaction_lines["product"].to_numpy()) > 0
    assert ["gin + tonic", "lime"] in rules[["if_items", "then_item"]].to_numpy().tolist()
    for rule in rules.itertuples():
        antecedent = rule.if_items.split(" + ")
        assert {*antecedent, rule.then_item} <= {"gin", "tonic", "lime"}
        has_antecedent = incidence[antecedent].all(axis=1)
        has_consequent = incidence[rule.then_item]
        has_both = has_antecedent & has_consequent
        confidence = has_consequent[has_antecedent].mean()
        expected = [has_both.sum(), has_both.mean(), confidence, confidence / has_consequent.mean()]
        assert [rule.baskets, rule.support, rule.confidence, rule.lift] == pytest.approx(expected)


def test_min_confidence_max_order_and_min_support(interaction_lines):
    assert mine_baskets(interaction_lines, min_confidence=0.9)["confidence"].min() >= 0.9
    assert not mine_baskets(interaction_lines, max_order=1)["if_items"].str.contains("+", regex=False).any()
    assert mine_baskets(interaction_lines, min_support=0.5).empty


def test_invariance_to_line_order_and_duplicate_lines():
    lines = make_planted_lines(torch=range(100, 140), battery=range(104, 150))
    shuffled_lines = pd.concat([lines, lines[::3]]).sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(mine_baskets(shuffled_lines), mine_baskets(lines))


def test_item_codes_are_verbatim_and_lines_without_basket_are_dropped(cli, tmp_path):
    lines = make_planted_lines(**{"007": range(100, 140), "7": range(104, 150)}).astype({"order": "Int64"})
    pd.concat([lines, pd.DataFrame({"product": ["007", "p1"]})]).to_csv(tmp_path / "lines.csv", index=False)
    stdout, stderr = cli("rules", "lines.csv", "--basket", "order", "--item", "product")
    assert set(pd.read_csv(io.StringIO(stdout), dtype=str)["if_items"]) == {"007", "7"}
    assert "2 lines with no basket" in stderr
    assert "--basket requires --item" in cli("rules", "lines.csv", "--basket", "order", status=2)[1]


@pytest.mark.parametrize("bundle_size", [12, 60])
def test_bundle_does_not_displace_other_rules(bundle_size):
    bundle = {f"kit{index}": range(9000, 9030) for index in range(bundle_size)}
    lines = make_planted_lines(torch=range(100, 140), battery=range(110, 160), **bundle)
    assert "torch" in mine_baskets(lines)["if_items"].tolist()


def test_distinct_pairs_with_equal_statistics_are_not_one_bundle():
    """Each of 20 pairs has 60 baskets of its own, all of the same size."""
    orders = np.arange(1200)
    pairs = [pd.DataFrame({"order": orders, "product": np.char.add(side, (orders % 20).astype(str))}) for side in "ab"]
    fillers = [pd.DataFrame({"order": orders, "product": f"bag{index}"}) for index in range(13)]
    assert len(mine_baskets(pd.concat([*pairs, *fillers]))) == 40


def test_headline_quotes_items_and_gives_lift():
    lines = make_planted_lines(torch=range(100, 140), battery=range(104, 150))
    assert fuzzytx.rules(lines, basket="order", item="product").headline == (
        "2 rules from 8,000 baskets, each confirmed on held-out baskets. "
        "The strongest: of the 40 baskets with `torch`, 90% also contain `battery`, a lift of 157."
    )
