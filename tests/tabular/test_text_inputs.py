"""Text and tags as inputs of `dependency` and `classify`."""

import zipfile

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx import limits
from fuzzytx.estimators import FTransformRegressor
from fuzzytx.exceptions import FuzzytxError, UsageError

WORDS = [f"word{k}" for k in range(60)]


def make_texts(rng, row_count):
    return pd.Series([" ".join(rng.choice(WORDS, rng.integers(3, 9))) for _ in range(row_count)])


def make_repairs(row_count, seed=0, leak_rate=0.3):
    rng = np.random.default_rng(seed)
    has_leak = rng.random(row_count) < leak_rate
    size = rng.normal(size=row_count)
    description = make_texts(rng, row_count) + np.where(has_leak, " Leak.", "")
    cost = 5 * has_leak + size + rng.normal(0, 0.5, row_count)
    return pd.DataFrame({"description": description, "note": make_texts(rng, row_count), "size": size, "cost": cost})


@pytest.fixture(scope="module")
def result():
    return fuzzytx.dependency(make_repairs(800), "cost")


def test_tokens_table_has_only_the_planted_token(result):
    leak_count = make_repairs(800)["description"].str.contains("Leak").sum()
    assert result.tables["tokens"].to_dict("records") == [
        {"column": "description", "token": "leak", "effect": pytest.approx(5, rel=0.06), "rows": leak_count}
    ]
    assert fuzzytx.show(result.model).tables["tokens"].equals(result.tables["tokens"])
    assert "Tokens of description" in [chart.title for chart in result.charts()]


def test_unrelated_text_is_left_out_and_not_required(result):
    assert list(result.summary["left_out"]) == ["note"]
    fresh = make_repairs(500, seed=1)
    errors = result.model.predict(fresh.drop(columns="note"))["prediction"] - fresh["cost"]
    assert errors.std() == pytest.approx(result.summary["rmse_holdout"], rel=0.15)
    assert errors.std() < 0.7


def test_reasons_name_present_and_absent_tokens(result):
    rows = pd.DataFrame({"description": ["word1 word2 LEAK word3", "word1 word2 word3 word4", None], "size": 0})
    predictions = result.model.predict(rows, explain=True, reasons=1)
    assert predictions["reason_1"][0].startswith("description contains 'leak' (+")
    assert predictions["reason_1"][1].startswith("description lacks 'leak' (-")
    assert predictions["status"].tolist() == ["ok", "ok", "missing: description"]
    contributions = predictions.filter(like="contribution_")
    assert [name.removeprefix("contribution_") for name in contributions] == [
        "description",
        "note",
        "size",
        "intercept",
    ]
    np.testing.assert_allclose(contributions.sum(axis=1), predictions["prediction"])


@pytest.mark.parametrize(("leak_rate", "expected"), [(0.3, []), (0.7, ["description"])])
def test_drift_follows_the_tokens(result, leak_rate, expected):
    drift = fuzzytx.predict(result.model, make_repairs(1000, 2, leak_rate)).tables["drift"]
    assert drift.loc[drift["drifted"], "column"].tolist() == expected


def test_row_order_does_not_change_the_model(result):
    table = make_repairs(800)
    shuffled = fuzzytx.dependency(table.sample(frac=1, random_state=0), "cost")
    pd.testing.assert_frame_equal(shuffled.model.predict(table), result.model.predict(table))


def test_estimator_equals_command(result):
    table = make_repairs(800)
    estimator = FTransformRegressor(random_state=0).fit(table.drop(columns="cost"), table["cost"])
    np.testing.assert_allclose(estimator.predict(table.drop(columns="cost")), result.model.predict(table)["prediction"])


def test_random_text_is_not_found():
    assert not fuzzytx.dependency(make_repairs(1200)[["note", "cost"]], "cost").ok


def test_length_alone_stores_no_token():
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 9, 600)
    texts = [" ".join([rng.choice(WORDS), *(f"u{k}x{i}" for i in range(length))]) for k, length in enumerate(lengths)]
    result = fuzzytx.dependency(pd.DataFrame({"note": texts, "y": lengths + rng.normal(size=600)}), "y")
    assert result.summary["r2_holdout"] > 0.7
    assert [len(model.vocabulary) for model in result.model.encoding.text_models] == [0]


def test_text_beyond_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "TEXT_BYTES", limits.TEXT_BYTES._replace(maximum=1000))
    with pytest.raises(FuzzytxError, match="bytes of distinct text"):
        fuzzytx.dependency(make_repairs(100), "cost")


@pytest.mark.parametrize("is_repeated", [False, True])
def test_model_stores_no_personal_data(is_repeated, tmp_path):
    table = make_repairs(150 if is_repeated else 900).sample(
        900, replace=is_repeated, random_state=0, ignore_index=True
    )
    table.loc[:9, "description"] = "ask jane@example.com about leak"
    table.loc[10:19, "description"] = "card 4111 1111 1111 1111 leak"
    table.loc[20:21, "description"] = "zebediah has a leak"
    model = fuzzytx.dependency(table.assign(size=np.random.default_rng(0).random(900)), "cost").model
    model.save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        stored_text = archive.read("model.json").decode()
    assert '"leak"' in stored_text
    assert not [secret for secret in ("jane", "example", '"4111', "4111 1111", "zebediah") if secret in stored_text]


def test_each_of_many_classes_has_its_tokens():
    rng = np.random.default_rng(0)
    teams = rng.choice(["billing", "network", "login"], 600)
    keywords = pd.Series(teams).map({"billing": "請求", "network": "сеть", "login": "password"})
    result = fuzzytx.classify(pd.DataFrame({"ticket": keywords + " " + make_texts(rng, 600), "team": teams}), "team")
    positive = result.tables["tokens"].query("effect > 0.5")
    assert dict(zip(positive["class"], positive["token"], strict=True)) == {
        "billing": "請求",
        "network": "сеть",
        "login": "password",
    }
    prediction = result.model.predict({"ticket": "СЕТЬ word1 word2 word3"}, reasons=1).iloc[0]
    assert prediction["prediction"] == "network"
    assert prediction["reason_1"].startswith("ticket contains 'сеть'")


@pytest.mark.parametrize(("positive", "sign"), [("high", 1), ("low", -1)])
def test_token_effect_is_that_on_the_positive_class(positive, sign):
    table = make_repairs(500)
    table["cost"] = np.where(table["cost"] > 2.5, "high", "low")
    result = fuzzytx.classify(table, "cost", positive=positive)
    assert result.tables["tokens"]["effect"][0] == pytest.approx(sign, abs=0.1)
    reason = result.model.predict({"description": "word1 word2 word3 leak", "size": 0}, reasons=1)["reason_1"][0]
    assert reason.startswith(f"description contains 'leak' ({'+' if sign > 0 else '-'}")


def test_new_combination_of_tags_is_scored_by_its_tags():
    rng = np.random.default_rng(0)
    tags = pd.Series([";".join(rng.choice(["red", "big", "new", "old", "sale"], 2, replace=False)) for _ in range(600)])
    table = pd.DataFrame(
        {"tags": tags, "x": rng.random(600), "y": 4 * tags.str.contains("sale") + rng.normal(size=600)}
    )
    predictions = fuzzytx.dependency(table, "y").model.predict({"tags": ["sale;blue", "red;blue"], "x": [0.5, 0.5]})
    assert predictions["status"].tolist() == ["ok", "ok"]
    assert predictions["prediction"][0] - predictions["prediction"][1] > 1.5


def test_text_option_tokenizes_a_column_that_is_not_detected():
    rng = np.random.default_rng(0)
    grades = rng.choice(["a", "b"], 300)
    table = pd.DataFrame({"code": [f"{grade}-{k}" for k, grade in enumerate(grades)], "x": rng.random(300)})
    table["y"] = (grades == "a") + rng.normal(0, 0.2, 300)
    assert not fuzzytx.dependency(table, "y").ok
    assert fuzzytx.dependency(table, "y", text="code").summary["r2_holdout"] > 0.7


@pytest.mark.parametrize("option", [{"max_terms": 2}, {"pca": 1}, {"method": "grid"}])
def test_text_option_is_refused_where_it_has_no_effect(option):
    with pytest.raises(UsageError, match="text"):
        fuzzytx.dependency(make_repairs(50), "cost", text="description", **option)


def test_out_of_time_score_does_not_know_later_tokens():
    table = make_repairs(1000).assign(day=pd.date_range("2020-01-01", periods=1000))
    table.loc[800:, "description"] = table["description"][800:].str.replace("Leak", "drip")
    table["cost"] += 3 * (table["day"].dt.day_of_week == 0)
    summary = fuzzytx.dependency(table, "cost").summary
    assert summary["r2_holdout"] > 0.85
    assert summary["r2_later"] < 0.4


def test_text_that_only_one_class_has_gets_leakage_notice():
    table = make_repairs(400)
    is_closed = table["size"] + np.random.default_rng(0).normal(0, 3, 400) > 0
    table = table.assign(note=table["note"].where(is_closed), cost=np.where(is_closed, "yes", "no"))
    assert fuzzytx.classify(table, "cost").summary["near_copies"] == ["note"]
