import io
import json

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import fuzzytx
from fuzzytx.reporting.terminal import print_result


def generate_orders(row_count=3000, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "period": rng.choice(["before", "after"], row_count),
            "region": rng.choice(["north", "south", "east", "west"], row_count),
            "device": rng.choice(["desktop", "mobile"], row_count),
            "age": rng.integers(18, 80, row_count),
        }
    )
    table["y"] = 10 + 3 * (table["region"] == "east") + table["age"] / 20 + rng.normal(size=row_count)
    return table


def add_change(table, change):
    return table.assign(y=table["y"] + (table["period"] == "after") * change)


def list_significant_parts(result):
    table = result.table
    return table.loc[table["significant"], ["effect", "column", "segment"]].to_numpy().tolist()


def build_kidney_stone_table():
    """Charig et al. (1986): open surgery succeeds more often for either size, and less often overall."""
    cells = [
        ("open", "small", 81, 87),
        ("open", "large", 192, 263),
        ("pcnl", "small", 234, 270),
        ("pcnl", "large", 55, 80),
    ]
    rows = [
        (treatment, size, "yes" if index < success_count else "no")
        for treatment, size, success_count, count in cells
        for index in range(count)
    ]
    return pd.DataFrame(rows * 5, columns=["treatment", "size", "success"])


def test_simpsons_paradox_matches_kitagawa_decomposition():
    result = fuzzytx.compare(build_kidney_stone_table(), "success", "treatment")
    share_change = 270 / 350 - 87 / 350
    expected_mix = share_change * ((81 / 87 + 234 / 270) / 2 - (192 / 263 + 55 / 80) / 2)
    assert result.summary["difference"] == pytest.approx(289 / 350 - 273 / 350)
    assert result.summary["mix"] == pytest.approx(expected_mix, abs=0.002)
    assert list_significant_parts(result) == [["mix", "size", "small"], ["rate", "", "all rows"]]
    assert "Simpson's paradox" in result.headline
    assert "rate of `success` = `yes` is 82.6%" in result.headline


@pytest.mark.parametrize("aggregate", ["mean", "sum"])
def test_contributions_add_up_to_difference(aggregate):
    table = generate_orders()
    table = add_change(table, 2 * (table["device"] == "mobile"))
    table = table[(table["period"] == "before") | (table["region"] != "east") | (table["age"] > 60)]
    result = fuzzytx.compare(table, "y", "period", aggregate=aggregate)
    expected = table.groupby("period")["y"].agg(aggregate)
    assert result.summary["baseline_value"] == pytest.approx(expected["before"])
    assert result.summary["current_value"] == pytest.approx(expected["after"])
    assert result.table["contribution"].sum() == pytest.approx(expected["after"] - expected["before"], rel=1e-9)
    parts = list_significant_parts(result)
    assert ["mix", "region", "east"] in parts
    assert ["rate", "device", "mobile"] in parts
    assert (["volume", "", "all rows"] in parts) == (aggregate == "sum")


def test_rate_change_does_not_leak_into_mix_of_shifted_column():
    table = generate_orders()
    rng = np.random.default_rng(1)
    table["score"] = rng.normal(size=len(table)) + 1.5 * (table["period"] == "after")
    result = fuzzytx.compare(add_change(table, 5), "y", "period")
    assert list_significant_parts(result) == [["rate", "", "all rows"]]
    assert result.summary["rate"] == pytest.approx(5, abs=0.15)


@pytest.mark.parametrize(
    ("condition", "column", "segment"),
    [
        ("device == 'desktop'", "device", "desktop"),
        ("device == 'mobile'", "device", "mobile"),
        ("region != 'west'", "region", "not west"),
        ("age >= 65", "age", "at least 65"),
        ("30 <= age <= 45", "age", "30 to 45"),
        ("region == 'north' and device == 'mobile'", "region + device", "north + mobile"),
    ],
)
def test_rate_change_is_attributed_to_its_segment(condition, column, segment):
    table = generate_orders()
    is_member = table.eval(condition)
    result = fuzzytx.compare(add_change(table, -3 * is_member), "y", "period")
    assert list_significant_parts(result) == [["rate", column, segment]]
    assert result.table.set_index("column").loc[column, "contribution"] == pytest.approx(-3 * is_member.mean(), rel=0.1)


def test_uniform_percentage_change_names_no_segment():
    table = generate_orders()
    result = fuzzytx.compare(add_change(table, 0.5 * table["y"]), "y", "period")
    assert list_significant_parts(result) == [["rate", "", "all rows"]]


def test_equal_groups_have_no_finding():
    result = fuzzytx.compare(generate_orders(), "y", "period")
    assert "no more than chance" in result.headline
    assert result.ok
    assert not result.summary["found"]


def test_small_group_without_rare_event_has_no_finding():
    table = pd.DataFrame({"group": ["a"] * 30 + ["b"] * 600, "y": [0] * 30 + [1] * 30 + [0] * 570})
    assert not fuzzytx.compare(table, "y", "group").summary["found"]


def test_columns_that_determine_group_are_not_credited():
    table = add_change(generate_orders(), 2)
    rng = np.random.default_rng(1)
    is_after = table["period"] == "after"
    table["label"] = table["period"].str.upper()
    days = 30 * is_after + rng.integers(38, size=len(table))
    table["shipped"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(days, "D")
    table["month"] = np.where(is_after, rng.integers(1, 7, len(table)), rng.integers(6, 13, len(table)))
    result = fuzzytx.compare(table, "y", "period")
    assert set(result.summary["left_out"]) == {"label", "shipped", "month"}
    assert list_significant_parts(result) == [["rate", "", "all rows"]]


@pytest.mark.parametrize(
    ("formula", "expected_parts"),
    [
        ("price * quantity * (1 - discount)", {"price", "quantity", "discount"}),
        ("price - quantity", {"price", "quantity"}),
    ],
)
def test_parts_of_target_are_not_credited(formula, expected_parts):
    table = generate_orders()
    rng = np.random.default_rng(1)
    is_raised = (table["period"] == "after") & (table["region"] == "north")
    table["price"] = rng.uniform(20, 40, len(table)).round(2) + 20 * is_raised
    table["quantity"] = rng.integers(1, 5, len(table))
    table["discount"] = rng.choice([0, 0.1, 0.25], len(table))
    table["y"] = table.eval(formula).round(2)
    result = fuzzytx.compare(table, "y", "period")
    assert set(result.tables["parts"]["column"]) == expected_parts
    assert list_significant_parts(result) == [["rate", "region", "north"]]
    named = fuzzytx.compare(table, "y", "period", inputs=["price", "quantity", "discount"])
    assert list_significant_parts(named)[0][:2] == ["mix", "price"]


def test_free_text_is_not_credited():
    table = generate_orders(600)
    words = np.random.default_rng(1).choice(["late", "parcel", "was", "good", "box", "the", "very", "slow"], (600, 9))
    table["comment"] = [" ".join(row) for row in words]
    assert fuzzytx.compare(table, "y", "period").summary["left_out"].keys() == {"comment"}


def test_close_linear_predictor_is_credited():
    table = generate_orders()
    table["age"] += 10 * (table["period"] == "after")
    table["y"] = 3 * table["age"] + np.random.default_rng(1).normal(0, 0.5, len(table))
    assert list_significant_parts(fuzzytx.compare(table, "y", "period"))[0][:2] == ["mix", "age"]


def test_recoding_of_class_target_is_not_credited():
    table = generate_orders()
    table["churned"] = add_change(table, 1)["y"] > 14
    table["status"] = np.where(table["churned"], "closed", "open")
    assert fuzzytx.compare(table.drop(columns="y"), "churned", "period").summary["left_out"].keys() == {"status"}


def test_entity_within_groups_counts_as_one_observation():
    rng = np.random.default_rng(0)
    stores = np.arange(40).repeat(50)
    table = pd.DataFrame({"store_id": rng.permutation(40)[stores], "arm": stores % 2})
    table["y"] = rng.normal(size=40)[stores] + rng.normal(size=len(stores))
    result = fuzzytx.compare(table, "y", "arm")
    store_means = table.groupby(["arm", "store_id"])["y"].mean()
    standard_error = np.sqrt(store_means.groupby("arm").var().sum() / 20)
    assert result.summary["hi_95"] - result.summary["difference"] == pytest.approx(2.09 * standard_error, rel=0.02)


def test_rows_outside_sample_are_evaluated(monkeypatch):
    monkeypatch.setattr("fuzzytx.comparison.pipeline._MAX_SAMPLE_ROWS", 600)
    table = generate_orders()
    table.loc[:2, ["region", "age"]] = ["new", np.nan]
    result = fuzzytx.compare(add_change(table, 2 * (table["region"] == "south")), "y", "period")
    assert list_significant_parts(result) == [["rate", "region", "south"]]
    assert result.summary["rows"] == len(table)


def test_result_is_independent_of_units_and_direction():
    table = generate_orders()
    table = add_change(table, 2 * (table["region"] == "south"))
    forward = fuzzytx.compare(table, "y", "period").table
    backward = fuzzytx.compare(table.assign(y=table["y"] * 1e-30), "y", "period", "after", "before").table
    assert backward["segment"].tolist() == forward["segment"].tolist()
    assert backward["contribution"].to_numpy() * -1e30 == pytest.approx(forward["contribution"], abs=0.02)


def test_ordered_scale_is_ranked_as_input_and_as_target():
    table = generate_orders()
    levels = ["bronze", "silver", "gold", "platinum"]
    ranks = np.random.default_rng(1).integers(4, size=len(table))
    table["tier"] = np.array(levels)[ranks]
    result = fuzzytx.compare(add_change(table, 2 * (ranks >= 2)), "y", "period", ordinal={"tier": levels})
    assert list_significant_parts(result) == [["rate", "tier", "at least gold"]]
    result = fuzzytx.compare(table, "tier", "period", ordinal={"tier": levels})
    assert result.summary["current_value"] == pytest.approx(1 + ranks[table["period"] == "after"].mean())


def test_positive_selects_one_of_many_classes():
    table = generate_orders().drop(columns="y")
    expected = (table["region"] == "west").groupby(table["period"]).mean()
    result = fuzzytx.compare(table, "region", "period", positive="West")
    assert result.summary["current_value"] == pytest.approx(expected["after"])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"target": "region"}, "must hold numbers or two classes; got 4"),
        ({"target": "region", "positive": "nort"}, "did you mean 'north'"),
        ({"target": "period"}, "cannot be the target too"),
        ({"inputs": ["period", "age"]}, "cannot be an input too"),
        ({"by": "age", "baseline": "18", "current": "19..79"}, "too few rows: the group '18' of 'age' has"),
    ],
)
def test_invalid_roles_are_rejected(keywords, message):
    with pytest.raises(fuzzytx.FuzzytxError, match=message):
        fuzzytx.compare(generate_orders(200), **{"target": "y", "by": "period"} | keywords)


def test_waterfall_ends_at_current_value_and_escapes_labels():
    table = generate_orders().replace("south", "<b>[red]")
    result = fuzzytx.compare(add_change(table, 2 * (table["region"] == "<b>[red]")), "y", "period")
    (chart,) = result.charts()
    assert chart.levels[[0, -1]] == pytest.approx([result.summary["baseline_value"], result.summary["current_value"]])
    html = fuzzytx.to_html(result)
    assert "rate: region, &lt;b&gt;[red]</text>" in html
    assert "<h2>The gap</h2>" in html
    output = io.StringIO()
    print_result(result, Console(file=output, width=100))
    assert any("rate: region, <b>[red]" in line and "█" in line for line in output.getvalue().splitlines())


def test_command_line_reads_pipe_and_writes_json(cli):
    table = generate_orders(600)
    table["date"] = np.where(table.pop("period") == "after", "2024-04-30", "2024-03-01")
    arguments = "compare - --target y --by date --baseline 2024-03 --current 2024-04 --format json"
    stdout, _ = cli(*arguments.split(), input=table.to_csv(index=False).encode())
    report = json.loads(stdout)
    contributions = [row["contribution"] for row in report["tables"]["contributions"]]
    assert sum(contributions) == pytest.approx(report["summary"]["difference"])
