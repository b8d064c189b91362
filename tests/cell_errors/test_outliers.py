import json

import numpy as np
import pandas as pd
import pytest

import fuzzytx


def generate_orders(row_count=400):
    rng = np.random.default_rng(0)
    quantity = rng.integers(5, 40, row_count).astype(float)
    price = rng.lognormal(4, 0.4, row_count).round(2)
    return pd.DataFrame({"quantity": quantity, "price": price, "total": (price * quantity).round(2)})


def generate_addresses(row_count=900):
    codes = np.random.default_rng(0).integers(80, size=row_count)
    columns = {"postal area": codes, "city": codes // 4, "country": codes // 20}
    return pd.DataFrame({name: [f"{name} {code}" for code in values] for name, values in columns.items()})


def generate_line(row_count=400):
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count)
    return pd.DataFrame({"x": x, "y": 3 * x + rng.normal(0, 0.2, row_count)})


def list_cells(result):
    return sorted(zip(result.table["row"], result.table["column"], strict=True))


@pytest.mark.parametrize("column", ["quantity", "price", "total"])
def test_unit_slip_is_blamed_and_not_its_neighbors(column):
    table = generate_orders()
    expected = table.at[7, column]
    table.loc[7, column] *= 100
    result = fuzzytx.outliers(table)
    assert list_cells(result) == [(7, column)]
    assert result.table.at[0, "expected"] == pytest.approx(expected, rel=1e-3)
    assert "100 times too large" in result.table.at[0, "reason"]


def test_small_error_in_exact_sum_is_found():
    table = generate_orders().rename(columns={"quantity": "shipping"})
    table["total"] = table["price"] + table["shipping"]
    table.loc[3, "total"] += 0.9
    assert fuzzytx.outliers(table).table["row"].tolist() == [3]


def test_swapped_cells_are_both_reported():
    table = generate_orders()
    table.loc[5, ["quantity", "total"]] = table.loc[5, ["total", "quantity"]].to_numpy()
    result = fuzzytx.outliers(table)
    assert list_cells(result) == [(5, "quantity"), (5, "total")]
    assert result.table["reason"].str.contains("may be swapped with").all()


def test_large_consistent_row_is_not_reported():
    table = generate_orders()
    table.loc[0] = [5000, 50, 250_000]
    result = fuzzytx.outliers(table, fail_on_anomaly=True)
    assert result.ok
    assert result.table.empty
    assert result.headline == "None of 1,200 cells disagrees with the rest of its row by more than chance."
    assert "<h1>" in fuzzytx.to_html(result)


def test_rare_missing_input_does_not_make_other_cells_wrong():
    table = generate_line()
    table.loc[table["x"].nlargest(2).index, "x"] = np.nan
    assert fuzzytx.outliers(table).table.empty


def test_skewed_amount_is_judged_by_ratio():
    rng = np.random.default_rng(0)
    sizes = rng.integers(6, size=600)
    table = pd.DataFrame({"size": [f"s{size}" for size in sizes], "cost": 4.0**sizes * rng.lognormal(0, 0.05, 600)})
    row = int(sizes.argmin())
    table.loc[row, "cost"] *= 10
    assert list_cells(fuzzytx.outliers(table)) == [(row, "cost")]


def test_error_scale_follows_row():
    rng = np.random.default_rng(0)
    is_noisy = np.arange(1000) % 2 == 1
    table = pd.DataFrame({"sensor": np.where(is_noisy, "old", "new"), "y": rng.normal(0, np.where(is_noisy, 5, 1))})
    table.loc[[0, 1], "y"] = 15
    assert list_cells(fuzzytx.outliers(table, "y")) == [(0, "y")]


def test_frequent_zero_is_state_of_its_own():
    rng = np.random.default_rng(0)
    is_claim = rng.random(1500) < 0.3
    table = pd.DataFrame({"status": np.where(is_claim, "paid", "open"), "amount": is_claim * rng.lognormal(7, 1, 1500)})
    assert fuzzytx.outliers(table).table.empty
    row = int(is_claim.argmax())
    table.loc[row, "amount"] = 0
    assert fuzzytx.outliers(table).table["row"].tolist() == [row]


def test_wrong_label_in_hierarchy_is_blamed():
    table = generate_addresses()
    expected = table.at[9, "city"]
    table.loc[9, "city"] = table.loc[table["country"] != table.at[9, "country"], "city"].iloc[0]
    result = fuzzytx.outliers(table)
    assert list_cells(result) == [(9, "city")]
    assert result.table.at[0, "expected"] == expected


def test_rare_label_alone_is_not_reported():
    table = generate_line().assign(currency="EUR")
    table.loc[:1, "currency"] = "CHF"
    assert fuzzytx.outliers(table).table.empty


def test_label_that_contradicts_numbers_is_listed_first():
    table = generate_line(1000)
    table["sign"] = np.where(table["x"] > 0, "plus", "minus")
    row = int((table["x"] - 1.2).abs().argmin())
    table.loc[row, "sign"] = "minus"
    assert list_cells(fuzzytx.outliers(table, top=1)) == [(row, "sign")]


def test_mistyped_date_is_reported_with_expected_date():
    rng = np.random.default_rng(0)
    ordered = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=300), "D")
    table = pd.DataFrame({"ordered": ordered, "shipped": ordered + pd.Timedelta(days=2)})
    table.loc[4, "shipped"] += pd.DateOffset(years=18)
    result = fuzzytx.outliers(table)
    assert list_cells(result) == [(4, "shipped")]
    assert result.table.at[0, "expected"] == ordered[4] + pd.Timedelta(days=2)


def test_target_reports_only_cells_blamed_on_it():
    table = generate_orders().set_axis([f"order {index}" for index in range(400)])
    table.loc["order 1", "price"] *= 100
    table.loc["order 2", "total"] *= 100
    result = fuzzytx.outliers(table, "total", fail_on_anomaly=True)
    assert list_cells(result) == [("order 2", "total")]
    assert not result.ok


def test_top_lists_insignificant_cells_without_failing():
    result = fuzzytx.outliers(generate_line(), top=5, fail_on_anomaly=True)
    assert result.ok
    assert result.table["significant"].tolist() == [False] * 5
    assert result.table["p_value"].is_monotonic_increasing


def test_result_is_independent_of_row_order_and_jobs():
    table = generate_line()
    table.loc[3, "y"] += 30
    expected = fuzzytx.outliers(table, jobs=1).table.drop(columns="p_value")
    pd.testing.assert_frame_equal(fuzzytx.outliers(table[::-1], jobs=2).table.drop(columns="p_value"), expected)


@pytest.mark.parametrize(
    ("table", "keywords", "message"),
    [
        (generate_line(19), {}, "at least 20 are required; got 19"),
        (generate_line()[["x"]], {}, "at least 2 usable columns"),
        (generate_line().assign(z=1), {"target": "z"}, "'z' cannot be checked: constant"),
        (generate_line(), {"target": "w"}, "there is no column 'w'"),
        (pd.DataFrame(np.random.default_rng(0).random((20, 501))), {}, "the limit is 500"),
    ],
)
def test_invalid_input_is_rejected(table, keywords, message):
    with pytest.raises(fuzzytx.FuzzytxError, match=message):
        fuzzytx.outliers(table, **keywords)


def test_command_line_gives_line_numbers_and_fails(cli):
    table = generate_orders(200)
    table.loc[7, "total"] *= 100
    lines = table.to_csv(index=False).splitlines()
    text = "\n".join([*lines[:3], "", *lines[3:]])
    stdout, stderr = cli("outliers", "-", "--fail-on-anomaly", "--format", "json", input=text.encode(), status=3)
    assert [cell["row"] for cell in json.loads(stdout)["tables"]["outliers"]] == [10]
    assert "row 10, where `total` is" in stderr
