"""The sparse term on the counts of all of a label's levels."""

import numpy as np
import pytest

import fuzzytx
from fuzzytx.related import planning
from tests.related_tables import generate_product_orders, train_on_products


def test_rare_levels_are_learned_and_named_in_reasons():
    result, customers, related = train_on_products()
    assert result.summary["r2_holdout"] > 0.5
    reasons = result.model.predict(customers, related=related, reasons=1)["reason_1"]
    claims = reasons.str.extract(r"^(orders|no order) with product ['\"](P\d+|Kid's item \d+)").dropna()
    assert len(claims) > len(customers) / 2
    pairs = set(related["orders"].itertuples(index=False, name=None))
    assert all(((row, level) in pairs) == (phrase == "orders") for row, phrase, level in claims.itertuples())


def test_level_counts_are_bounded(monkeypatch):
    monkeypatch.setattr(planning, "_MAX_LEVEL_CELLS", 2000)
    (table,) = train_on_products.__wrapped__()[0].model.tables
    orders = generate_product_orders(np.random.default_rng(0))[1]
    assert 0 < len(orders[orders["product"].isin(table.get_column("product").levels)].drop_duplicates()) <= 2000


@pytest.mark.parametrize("options", [{"command": fuzzytx.rules, "max_order": 1}, {"max_terms": 1}])
def test_method_without_sparse_term_gets_no_level_counts(options):
    assert "orders.product_levels" not in train_on_products.__wrapped__(**options)[0].summary["inputs"]
