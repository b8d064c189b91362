import duckdb
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fuzzytx


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=1000), "plan": rng.choice(["basic", "pro"], 1000)})
    return table.assign(
        churn=np.where(rng.random(1000) < expit(table["x"] - 2 * (table["plan"] == "pro")), "yes", "no")
    )


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_probability_charts_equal_mean_predictions(rows, positive):
    result = fuzzytx.classify(rows, "churn", positive=positive, max_order=1)
    charts = {chart.title: chart for chart in result.charts()}

    def predict_mean(**values):
        return result.model.predict(rows.assign(**values))[f"p_{positive}"].mean()

    bars = charts[f"Probability of {positive} by plan"]
    assert bars.values[""] == pytest.approx([predict_mean(plan=plan) for plan in bars.labels], abs=0.005)
    (line,) = charts[f"Probability of {positive} by x"].lines
    assert line.y[::40] == pytest.approx([100 * predict_mean(x=x) for x in line.x[::40]], abs=0.5)


def test_sql_applies_cutoff(rows):
    model = fuzzytx.classify(rows, "churn").model
    labels = duckdb.from_df(rows).query("data", fuzzytx.to_sql(model, cutoff=0.2)).df()["prediction"].tolist()
    assert labels == model.predict(rows, cutoff=0.2)["prediction"].tolist()
    assert labels != model.predict(rows)["prediction"].tolist()


@pytest.mark.parametrize(("fit", "target"), [(fuzzytx.dependency, "x"), (fuzzytx.rules, "churn")])
def test_sql_cutoff_requires_binary_classifier(rows, fit, target):
    with pytest.raises(fuzzytx.UsageError, match="cutoff"):
        fuzzytx.to_sql(fit(rows, target).model, cutoff=0.2)
