"""SQL equals `predict` for text scores, formulas and the identifier term."""

import duckdb
import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import UsageError
from fuzzytx.preprocessing.derived import CombinationScore

WORDS = [
    "leak",
    "dry",
    "c++",
    "didn't",
    "it's",
    'say "no"',
    "<b>",
    "a\\b",
    "Größe",
    "ΟΔΟΣ",
    "течь",
    "漏水",
    "น้ำ",
    "تسرب",
    "€",
    "🔥",
    "42",
]
ODD_TEXTS = [
    None,
    "",
    " \t ",
    "...",
    "unknown words only",
    "LEAK\r\ndry\nleak leak",
    "ТЕЧЬ GRÖßE οδος İ",
    "Gro\u0308ße",
    "\uff2c\uff25\uff21\uff2b\u3000dry",
    "leak\u00a0dry\u200bleak",
    "ann.leak@example.com dry",
    "leak +1 (555) 123-4567 42",
    "有漏水!🔥€42",
    "c++ C# c a+b #leak + ++dry c++11",
    "DIDN\u2019T didn't",
    "田中@example.jp 漏水@x 42/555\u2013123 leak",
    "NA",
    "n/a",
    "null",
]
ON_TEXT_DATABASES = pytest.mark.parametrize(
    "predict_in_database", ["duckdb_portable", "duckdb", "postgres"], indirect=True
)


def assert_equals_predict(predict_in_database, model, rows):
    rows = rows.assign(key=range(len(rows)))
    actual = predict_in_database(model, rows, keep=["key"]).sort_values("key", ignore_index=True).drop(columns="key")
    pd.testing.assert_frame_equal(
        actual,
        model.predict(rows)[actual.columns].reset_index(drop=True),
        check_dtype=False,
        check_categorical=False,
        rtol=1e-5,
        atol=1e-5,
    )


@pytest.fixture(scope="module")
def notes():
    rng = np.random.default_rng(0)
    word_indices = rng.integers(len(WORDS), size=(600, 3))
    table = pd.DataFrame({"note": list(map(" ".join, np.array(WORDS)[word_indices])), "size": rng.random(600)})
    return table.assign(y=np.cos(word_indices).sum(axis=1) + table["size"] + rng.normal(0, 0.2, 600))


@pytest.fixture(scope="module", params=["number", "two_classes", "three_classes"])
def text_model(request, notes):
    if request.param == "number":
        return fuzzytx.dependency(notes, "y").model
    labels = ["no", "yes"] if request.param == "two_classes" else ["low", "fair", "top"]
    return fuzzytx.classify(notes.assign(y=pd.qcut(notes["y"], len(labels), labels).astype(str)), "y").model


@ON_TEXT_DATABASES
def test_text_scores_equal_predict(predict_in_database, text_model, notes):
    assert text_model.summary["text"] == ["note"]
    rows = pd.concat([notes[:50], pd.DataFrame({"note": ODD_TEXTS, "size": 0.5})], ignore_index=True)
    assert_equals_predict(predict_in_database, text_model, rows.drop(columns="y"))


def test_sqlite_export_of_text_names_column_to_ignore(text_model):
    with pytest.raises(UsageError, match="SQLite cannot split text") as error:
        fuzzytx.to_sql(text_model, dialect="sqlite")
    assert "ignore" in error.value.hint
    assert "note" in error.value.hint


def test_list_column_equals_predict_in_duckdb(tmp_path):
    rng = np.random.default_rng(0)
    tags = [rng.choice(["red wine", "vip", "new", "b2b"], size, replace=False) for size in rng.integers(4, size=800)]
    y = [2 * ("vip" in row) * ("new" in row) + rng.normal(0, 0.2) for row in tags]
    pd.DataFrame({"tags": tags, "y": y}).to_parquet(tmp_path / "t.parquet")
    table = fuzzytx.read_table(tmp_path / "t.parquet")
    model = fuzzytx.dependency(table, "y").model
    with duckdb.connect() as connection:
        connection.register("data", connection.read_parquet(str(tmp_path / "t.parquet")))
        actual = connection.execute(fuzzytx.to_sql(model)).df()["prediction"]
    np.testing.assert_allclose(np.sort(actual), np.sort(model.predict(table)["prediction"]), atol=1e-6)


def make_formula_table(operation):
    rng = np.random.default_rng(0)
    a, b, c, d = rng.uniform(1, 9, size=(4, 1000))
    if operation == "sum":
        ordered = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(2000, size=1000), "D")
        table = pd.DataFrame({"ordered": ordered, "delivered": ordered + pd.to_timedelta(a.round(), "D"), "y": a})
    elif operation == "distance":
        table = pd.DataFrame({"from_lat": 40 + a, "from_lon": b, "to_lat": 40 + c, "to_lon": d})
        table["y"] = np.hypot(a - c, 0.7 * (b - d))
    else:
        table = pd.DataFrame({"a": a, "b": b, "y": np.sin(6 * np.log(a / b if operation == "ratio" else a * b))})
    return table.assign(y=table["y"] + rng.normal(0, 0.1, 1000))


@pytest.fixture(scope="module", params=["ratio", "product", "sum", "distance"])
def formula_case(request):
    table = make_formula_table(request.param)
    model = fuzzytx.dependency(table, "y").model
    assert request.param in [feature.operation for feature in model.encoding.derived]
    return model, table.drop(columns="y")[:60]


def test_formulas_equal_predict(predict_in_database, formula_case):
    model, rows = formula_case
    rows = rows.mask(np.eye(*rows.shape, dtype=bool))
    if "b" in rows:
        rows.loc[10:13, ["a", "b"]] = [[1, 0], [0, 0], [-2, 3], [1e6, 1e-6]]
    assert_equals_predict(predict_in_database, model, rows)


@pytest.fixture(scope="module")
def identifier_case():
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(300, size=4000) + rng.integers(3, size=(3, 4000))) % 300
    effects = rng.normal(size=(3, 300, 300))
    table = pd.DataFrame({"a": a, "b": b, "c": c}).map("k{}".format)
    y = effects[0, a, b] + effects[1, a, c] + effects[2, b, c] + rng.normal(0, 0.3, 4000)
    model = fuzzytx.dependency(table.assign(y=y), "y").model
    assert any(isinstance(feature, CombinationScore) for feature in model.encoding.derived)
    return model, table[:60]


def test_identifier_term_equals_predict(predict_in_database, identifier_case):
    model, rows = identifier_case
    rows = rows.mask(np.eye(*rows.shape, dtype=bool)).mask(np.eye(*rows.shape, -5, dtype=bool), "unseen")
    assert_equals_predict(predict_in_database, model, rows)


def test_sqlite_hint_is_a_flag_that_can_be_typed(text_model, cli, tmp_path):
    text_model.save(tmp_path / "model")
    _, stderr = cli("show", "model", "--sql", "--dialect=sqlite", status=2)
    column_names = ",".join(model.column for model in text_model.encoding.text_models)
    assert f"--ignore {column_names}." in stderr
