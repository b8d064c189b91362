"""Rules on the tokens of free text and tags."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.preprocessing.training_data import ColumnRoles, prepare_training_data
from fuzzytx.rule_mining.search import SearchConstraints, mine_rules
from fuzzytx.rule_mining.search_data import split_search_rows
from fuzzytx.rule_mining.token_screening import add_token_features

WORDS = [f"word{letter}{other}" for letter in "abcdefghij" for other in "abcdefghij"]


def make_claims(phrases, effects, words=WORDS, separator=" ", row_count=800):
    """Return random texts, each of which has one of `phrases` or none, and a `cost` with that phrase's effect."""
    rng = np.random.default_rng(0)
    codes = rng.integers(len(phrases) + 3, size=row_count)
    texts = [
        separator.join([*rng.choice(words, 3), *phrases[code : code + 1], *rng.choice(words, 2)]) for code in codes
    ]
    return pd.DataFrame({"note": texts, "cost": np.array([*effects, 0, 0, 0])[codes] + rng.normal(10, 1, row_count)})


def list_conditions(result):
    return {text for name in result.table.filter(regex="^set_") for text in result.table[name].dropna()}


@pytest.mark.parametrize(
    ("phrase", "options", "token"),
    [
        ("Leak,", {}, "leak"),
        ("Протечка", {}, "протечка"),
        ("sauna", {"separator": ";", "words": WORDS[:12]}, "sauna"),
        ("漏水", {"separator": "", "words": list("天地人山川田中村木林森火土金月日年時分前後左右上下")}, "漏水"),
    ],
)
def test_rule_names_the_token_in_any_script(phrase, options, token):
    result = fuzzytx.rules(make_claims([phrase], [3], **options), "cost", jobs=1)
    assert result.table["rule"][0].startswith(f"IF note contains '{token}' THEN")
    assert f"`note` contains '{token}'" in result.headline


def test_pair_is_used_only_if_it_differs_from_its_words():
    claims = make_claims(["not good", "good", "not", "a leak", "leak", "a"], [4, 0, 0, -4, -4, 0], row_count=1500)
    conditions = list_conditions(fuzzytx.rules(claims, "cost", jobs=1))
    assert {"contains 'not good'", "contains 'leak'"} <= conditions
    assert "contains 'a leak'" not in conditions


def test_saved_model_matches_whole_words_and_stores_no_other_token(tmp_path):
    claims = make_claims(["leak ann@example.com 0123456789", "fire"], [6, 2])
    result = fuzzytx.rules(claims, "cost", top=1, jobs=1)
    result.model.save(tmp_path / "model")
    predictions = fuzzytx.load(tmp_path / "model").predict({"note": ["A LEAK!", "leaky", None]})
    assert predictions["rule_number"].fillna(0).tolist() == [1, 0, 0]
    assert predictions["status"].tolist() == ["ok", "no rule fits", "missing: note"]
    assert result.table["rows"][0] == claims["note"].str.contains("leak").sum()
    with zipfile.ZipFile(tmp_path / "model") as archive:
        stored_text = archive.read("model.json").decode()
    assert not any(text in stored_text for text in ("fire", "example", "0123456789", *WORDS))


def test_repeated_texts_are_not_stored_for_a_rule_on_a_token():
    claims = make_claims(["leak"], [3], row_count=60).sample(900, replace=True, random_state=0)
    claims["cost"] = 3 * claims["note"].str.contains("leak") + np.random.default_rng(0).normal(size=900)
    model = fuzzytx.rules(claims, "cost", top=1, jobs=1).model
    assert not any(field.categories for field in model.encoding.inputs)
    assert model.predict({"note": "new leak"})["status"][0] == "ok"


def test_empty_text_is_a_condition():
    claims = make_claims(["leak"], [3])
    claims["note"] = claims["note"].mask(claims["note"].str.contains("leak"))
    assert "is empty" in list_conditions(fuzzytx.rules(claims, "cost", jobs=1))


def test_text_option_tokenizes_a_column_of_few_values():
    rng = np.random.default_rng(0)
    notes = pd.Series(rng.choice([f"{size} {kind}" for size in "abcde" for kind in ("leak", "x", "y", "z")], 600))
    claims = pd.DataFrame({"note": notes, "cost": 2 * notes.str.contains("leak") + rng.normal(size=600)})
    assert "contains 'leak'" not in list_conditions(fuzzytx.rules(claims, "cost", jobs=1))
    assert "contains 'leak'" in list_conditions(fuzzytx.rules(claims, "cost", text="note", jobs=1))


def test_search_skips_the_excluded_features():
    data = prepare_training_data(make_claims(["leak"], [3]), ColumnRoles("cost", learn_features=True), "number")
    data, split, _ = add_token_features(data, split_search_rows(data, 0))
    constraints = SearchConstraints(5, 2, 0)
    assert mine_rules(data.features, data.target, split, constraints).rules
    split = split._replace(excluded_features=[range(len(data.features.columns))] * 2)
    assert not mine_rules(data.features, data.target, split, constraints).rules


def test_half_does_not_search_a_token_that_only_its_holdout_rows_selected():
    claims = make_claims(["leak"], [0])
    data = prepare_training_data(claims, ColumnRoles("cost", learn_features=True), "number")
    split = split_search_rows(data, 0)
    second_half = split.half_indices[1]
    effects = 3 * claims["note"].str.contains("leak").to_numpy() * np.isin(np.arange(len(claims)), second_half)
    split = split._replace(winsorized_target=data.target.with_values(data.target.values + effects))
    _, split, tokens = add_token_features(data, split)
    feature_index = 1 + [token.words for token in tokens].index(("leak",))
    assert [feature_index in excluded for excluded in split.excluded_features] == [True, False]
