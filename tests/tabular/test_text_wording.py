"""The wording of reasons and of drift for text columns."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    has_leak, has_mould = rng.random((2, 800)) < 0.3
    fillers = map(" ".join, rng.choice([f"w{k}" for k in range(30)], (800, 3)))
    notes = [
        f"{'the leak' if leak else 'the tap'} {filler} {'mould' if mould else 'paint'}"
        for leak, filler, mould in zip(has_leak, fillers, has_mould, strict=True)
    ]
    y = 3 * has_leak + 2 * has_mould + rng.normal(0, 0.3, 800)
    return fuzzytx.dependency(pd.DataFrame({"note": notes, "y": y}), "y").model


def list_reasons(model, *notes):
    return model.predict(pd.DataFrame({"note": notes}), reasons=1)["reason_1"].str.rsplit(" (", n=1).str[0].tolist()


def test_reason_quotes_no_word_twice(model):
    reasons = list_reasons(model, "the leak w1 w2 w3 mould", "the leak w4 w5 w6 paint", "the tap w1 w2 w3 paint")
    assert any(" and " in reason for reason in reasons)
    for reason in reasons:
        words = reason.replace("'", "").split()
        assert len(words) == len(set(words))


def test_reason_distinguishes_blank_cell_from_text_without_words(model):
    assert (
        list_reasons(model, None, " ", "...", "ann@example.com") == ["note is missing"] * 2 + ["note has no words"] * 2
    )


def test_drift_names_feature_whose_mean_it_quotes(model):
    drift = fuzzytx.predict(model, pd.DataFrame({"note": ["the leak w1 w2 w3 mould"] * 100})).tables["drift"]
    assert "note (text score) has mean" in drift["change"][0]
