"""An update rejects rows that the model fits far worse than its held-out rows."""

import numpy as np
import pandas as pd
import pytest

import fuzzytx
from fuzzytx.exceptions import UsageError
from fuzzytx.streaming.update_gate import HeldOutError, is_far_worse


def make_rows(row_count, seed):
    rng = np.random.default_rng(seed)
    x = rng.random(row_count)
    return pd.DataFrame(
        {"x": x, "shop": rng.choice(["p", "q"], row_count), "y": 20 + 10 * x + rng.normal(size=row_count)}
    )


@pytest.fixture
def model(tmp_path):
    make_rows(1000, 0).to_csv(tmp_path / "history.csv", index=False)
    return fuzzytx.mfad(tmp_path / "history.csv", "y", inputs="x,shop").model


@pytest.fixture
def add_rows(tmp_path):
    def update_model(model, table, **options):
        table.to_parquet(tmp_path / "day.parquet")
        return fuzzytx.mfad(tmp_path / "day.parquet", update=model, **options)

    return update_model


CORRUPTIONS = {
    "target unit": lambda table: table.assign(y=table["y"] * 100),
    "input unit": lambda table: table.assign(x=table["x"] * 100),
    "offset": lambda table: table.assign(y=table["y"] + 5),
    "zeros": lambda table: table.assign(y=0.0),
    "few sentinels": lambda table: table.assign(y=table["y"].mask(table.index % 50 == 0, -999)),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_rows_are_rejected_unless_forced(model, add_rows, corruption):
    table = CORRUPTIONS[corruption](make_rows(200, 1))
    result = add_rows(model, table)
    assert not result.ok
    assert result.model is model
    assert (result.summary["rows"], result.summary["rows_added"], result.summary["holdout_rows"]) == (1000, 0, 200)
    assert "force=True" in result.hint
    forced = add_rows(model, table, force=True)
    assert forced.ok
    assert forced.summary["rows"] == 1200


VALID_CHANGES = {
    "moderate drift": lambda table: table.assign(y=table["y"] + 2),
    "one outlier": lambda table: table.assign(y=table["y"].mask(table.index == 0, 100)),
    "new category": lambda table: table.assign(shop="r", y=table["y"] * 100),
    "first missing values": lambda table: table.assign(x=np.nan, y=table["y"] * 100),
}


@pytest.mark.parametrize("change", VALID_CHANGES)
def test_plausible_rows_are_added(model, add_rows, change):
    assert add_rows(model, VALID_CHANGES[change](make_rows(200, 1))).summary["rows_added"] == 200


def test_new_category_does_not_hide_corrupt_rows_of_old_ones(model, add_rows):
    table = make_rows(200, 1).replace({"q": "r"})
    assert not add_rows(model, table.assign(y=table["y"] * 100)).ok


def test_reference_error_covers_all_earlier_batches(model, add_rows, tmp_path):
    perfect_rows = make_rows(100, 1)
    perfect_rows["y"] = model.predict(perfect_rows)["prediction"]
    add_rows(model, perfect_rows).model.save(tmp_path / "model")
    result = add_rows(tmp_path / "model", make_rows(200, 2))
    assert result.ok
    assert result.summary["holdout_rows_cumulative"] == 1300
    assert result.summary["rmse_holdout_cumulative"] == pytest.approx((1200 / 1300) ** 0.5, rel=0.05)


def test_force_does_not_override_min_score(model, add_rows):
    result = add_rows(model, make_rows(200, 1), force=True, min_score=0.99)
    assert not result.ok
    assert result.model is model


def test_force_requires_update(tmp_path):
    with pytest.raises(UsageError, match="update"):
        fuzzytx.mfad(tmp_path, "y", force=True)


def test_command_exits_3_and_keeps_model_file(cli, model, tmp_path):
    model.save(tmp_path / "model")
    original_bytes = (tmp_path / "model").read_bytes()
    CORRUPTIONS["target unit"](make_rows(50, 1)).to_csv(tmp_path / "day.csv", index=False)
    _, stderr = cli("mfad", "day.csv", "--update", "model", "--report", "report.html", status=3)
    assert "--force" in stderr
    assert (tmp_path / "model").read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("reference", "residual", "expected"),
    [((1, 1000), 5, True), ((1, 2), 5, False), ((0, 0), 5, False), ((1e-16, 1000), 1e-14, False), ((0, 1000), 1, True)],
    ids=["precise reference", "imprecise reference", "no reference", "rounding error", "exact model"],
)
def test_reference_uncertainty_and_rounding_are_tolerated(reference, residual, expected):
    assert is_far_worse(np.full(100, float(residual)), HeldOutError(*reference), (0, 10)) is expected
