"""Replications of the papers' experiments, on comparable public data."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.model_selection import StratifiedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier

import fuzzytx
from benchmarks import isolated_peers
from benchmarks.datasets import DATA_DIRECTORY, read_competition_series
from benchmarks.measurement import create_temporary_directory, print_header, print_row, run_benchmarks, time_call
from benchmarks.peer_process import call_in_peer_process
from benchmarks.table_models import get_model
from fuzzytx.core import metrics
from fuzzytx.core.arrays import FloatArray
from fuzzytx.forecasting.papers.lags import fit_lag_forecaster
from fuzzytx.forecasting.papers.tssf import TssfForecaster
from fuzzytx.forecasting.series_model import SeriesModel

_BURN_IN_STEPS = 200
# Each is a paper's method, the peer, the collection and its period.
_ARIMA_CASES = (
    ("tssf", "SARIMA", "tourism-monthly", 12),
    ("tssf", "SARIMA", "tourism-quarterly", 4),
    ("trend", "AutoARIMA", "m3-yearly", 1),
    ("trend", "AutoARIMA", "m3-quarterly", 4),
    ("trend", "AutoARIMA", "m3-monthly", 12),
)


def simulate_mackey_glass(step_count: int, delay: int = 17, substep_count: int = 20) -> FloatArray:
    """Integrate equation (33) of the survey by Euler's method, and drop the burn-in."""
    y = np.full((step_count + _BURN_IN_STEPS + delay) * substep_count, 1.2)
    for t in range(delay * substep_count, len(y) - 1):
        delayed = y[t - delay * substep_count]
        y[t + 1] = y[t] + (0.2 * delayed / (1 + delayed**10) - 0.1 * y[t]) / substep_count
    return y[::substep_count][-step_count:]


def predict_wang_mendel(train: FloatArray, x: FloatArray, set_count: int) -> FloatArray:
    """Keep the strongest rule of each antecedent, and defuzzify by center average. `train` has the output last."""
    centers = np.linspace(train.min(), train.max(), set_count)

    def compute_memberships(rows: FloatArray) -> FloatArray:
        return np.asarray((1 - np.abs(rows[..., None] - centers) / (centers[1] - centers[0])).clip(0))

    train_memberships = compute_memberships(train)
    rule_degrees = train_memberships.max(axis=2).prod(axis=1)
    set_indices = train_memberships.argmax(axis=2)[np.argsort(rule_degrees)]
    consequents = {tuple(row[:-1]): row[-1] for row in set_indices}
    strengths = compute_memberships(x)[:, np.arange(x.shape[1]), np.array(list(consequents))].prod(axis=2) + 1e-12
    return np.asarray(strengths @ centers[list(consequents.values())] / strengths.sum(axis=1))


def compare_mackey_glass() -> None:
    print_header("Mackey-Glass, 6 lags, one step ahead on 500 held-out steps", "Method", "RMSE", "MAPE, %", "MADMEAN")
    lag_count = 6
    train_step_count = 1000
    y = simulate_mackey_glass(train_step_count + 500)
    train, test = np.split(sliding_window_view(y, lag_count + 1), [train_step_count - lag_count])
    x = test[:, :-1]
    actual = test[:, -1]
    predictions = {}
    for degree in (0, 1):
        forecaster = fit_lag_forecaster(y[:train_step_count], lag_count, "cosine", None, degree)
        assert forecaster is not None
        mass = forecaster.transform.mass
        label = f"`lags`, degree {degree}, {len(mass)} nodes, {(mass == 0).mean():.1%} of the cells empty"
        predictions[label] = forecaster.transform.inverse(x[:, ::-1])
    for set_count in (7, 15):
        predictions[f"Wang-Mendel, {set_count} sets"] = predict_wang_mendel(train, x, set_count)
    predictions["Naive"] = x[:, -1]
    for label, values in predictions.items():
        print_row(label, metrics.rmse(actual, values), metrics.mape(actual, values), metrics.madmean(actual, values))


def compare_temperatures() -> None:
    print_header("Melbourne's daily minima by month, RMSE", "Method", "In sample, 1981-1988", "Held out, 1989-1990")
    table = fuzzytx.read_table(DATA_DIRECTORY / "real/melbourne_min_temp.csv").set_axis(["date", "y"], axis=1).dropna()
    history = table[table["date"] < "1989"]
    holdout = table[table["date"] >= "1989"]
    results = {
        "`tssf`": fuzzytx.seasonal(history, "y", method="tssf", season="month", degree=0),
        "`tssf`, degree 1": fuzzytx.seasonal(history, "y", method="tssf", season="month", degree=1),
        "`auto`": fuzzytx.seasonal(history, "y"),
    }
    for label, result in results.items():
        print_row(label, result.summary["rmse"], fuzzytx.predict(get_model(result), holdout).summary["rmse"])

    # The paper's baseline has the same trend, and the mean of each season.
    result = results["`tssf`, degree 1"]
    assert isinstance(result.model, SeriesModel)
    forecaster = result.model.forecaster.series_forecasters[0]
    assert isinstance(forecaster, TssfForecaster)
    steps = (holdout["date"] - history["date"].max()).dt.days.to_numpy()
    months = holdout["date"].dt.month.to_numpy() - 1
    baseline = forecaster.evaluate_trend(steps) + forecaster.evaluate_seasonality(steps, months, use_season_means=True)
    print_row(
        "Average seasonal variation", result.summary["baseline_rmse"], metrics.rmse(holdout["y"].to_numpy(), baseline)
    )


def _forecast_series(y: FloatArray, horizon: int, period: int, method: str) -> FloatArray:
    table = pd.DataFrame({"y": y})
    if method == "tssf":
        result = fuzzytx.seasonal(table, "y", horizon=horizon, period=period, method=method)
    else:
        result = fuzzytx.forecast(table, "y", horizon, period=period, method=method)
    return result.tables["forecast"]["forecast"].to_numpy()


def compare_arima() -> None:
    """Score every tenth series of each collection on its competition holdout."""
    print_header("Mean sMAPE, %", "Series", "Method", "Its error", "`auto`", "Peer", "Its error")
    for method, peer_name, collection_name, period in _ARIMA_CASES:
        history, holdout = read_competition_series(collection_name)
        holdout_groups = holdout.groupby("unique_id")["y"]
        errors = []
        for series_id, values in itertools.islice(history.groupby("unique_id")["y"], 0, None, 10):
            y = values.to_numpy()
            actual = holdout_groups.get_group(series_id).to_numpy()
            forecasts = [
                _forecast_series(y, len(actual), period, method),
                _forecast_series(y, len(actual), period, "auto"),
                call_in_peer_process(isolated_peers.forecast_arima, y, len(actual), period, peer_name),
            ]
            errors.append([metrics.smape(actual, forecast) for forecast in forecasts])
        method_error, auto_error, peer_error = np.mean(errors, axis=0).tolist()
        print_row(f"{len(errors)} of {collection_name}", f"`{method}`", method_error, auto_error, peer_name, peer_error)


def generate_balance_scale() -> pd.DataFrame:
    """Return UCI's balance-scale table: weights and distances from 1 to 5 on each side, and the sign of the torque."""
    columns = ["left_weight", "left_distance", "right_weight", "right_distance"]
    table = pd.DataFrame(itertools.product(range(1, 6), repeat=4), columns=columns)
    torque = table["right_weight"] * table["right_distance"] - table["left_weight"] * table["left_distance"]
    # MFC treats the classes as ordinal, so the balanced class belongs in the middle.
    table["class"] = np.sign(torque)
    return table


def _compute_error_rate(model: fuzzytx.Model | None, test: pd.DataFrame) -> float:
    if model is None:
        return np.nan
    return float((model.predict(test.drop(columns="class"))["prediction"] != test["class"]).mean())


def compare_classifiers() -> None:
    """Cross-validate in ten folds. If MFC reaches no solution, the last grid that it could build is scored."""
    peers = {
        "Tree": DecisionTreeClassifier(random_state=0),
        "Naive Bayes": GaussianNB(),
        "Nearest neighbours": make_pipeline(StandardScaler(), KNeighborsClassifier()),
        "Perceptron": make_pipeline(StandardScaler(), MLPClassifier(max_iter=1000, random_state=0)),
    }
    print_header("Error rate on held-out rows, %", "Table", "`mfc`", "`auto`", *peers, "Why `mfc` stops")
    tables = {name: pd.read_csv(DATA_DIRECTORY / f"data/classify/{name}.csv") for name in ("iris", "banana", "wine")}
    tables["balance-scale"] = generate_balance_scale()
    for name, table in tables.items():
        x = table.drop(columns="class")
        y = table["class"]
        error_rates = []
        for train, test in StratifiedKFold(10, shuffle=True, random_state=0).split(x, y):
            models = [fuzzytx.classify(table.iloc[train], "class", method=method).model for method in ("mfc", "auto")]
            fold_rates = [_compute_error_rate(model, table.iloc[test]) for model in models]
            for peer in peers.values():
                fold_rates.append(1 - peer.fit(x.iloc[train], y.iloc[train]).score(x.iloc[test], y.iloc[test]))
            error_rates.append(fold_rates)
        print_row(
            name,
            *("no model" if np.isnan(rate) else f"{100 * rate:.1f}" for rate in np.mean(error_rates, axis=0)),
            fuzzytx.classify(table, "class", method="mfc").summary.get("reason", "found"),
        )


def compare_pollution_rules() -> None:
    """Mine rules from the odd rows of the Norwegian road data, and apply them to the even rows."""
    print_header("Rules about log NO2", "Method", "Rules", "Held-out R²", "Strongest rule")
    table = fuzzytx.read_table(DATA_DIRECTORY / "real/no2.csv")
    train = table[1::2]
    test = table[::2]
    inputs = ["log_cars_per_hour", "wind_speed"]
    options_by_label: dict[str, dict[str, Any]] = {
        "`grid`, traffic and wind": {"method": "grid", "inputs": inputs},
        "`grid`, those and temperature": {"method": "grid", "inputs": [*inputs, "temperature_2m"]},
        "`auto`, all columns": {},
    }
    for label, options in options_by_label.items():
        result = fuzzytx.rules(train, "log_no2", **options)
        r2 = metrics.r2(test["log_no2"].to_numpy(), get_model(result).predict(test)["prediction"].to_numpy())
        print_row(label, len(result.table), r2, result.table["rule"][0])


def compare_subset_counts() -> None:
    print_header(
        "MFAD by number of subsets: sea temperature from air temperature",
        "Method",
        "Determinacy",
        "Held-out R²",
        "Seconds",
    )
    target = "sea_surface_temp"
    table = pd.read_parquet(DATA_DIRECTORY / "real/tao_elnino.parquet")[["air_temp", target]].dropna()
    train = table.iloc[np.arange(len(table)) % 5 > 0]
    test = table.iloc[::5]
    with create_temporary_directory() as directory:
        path = directory / "train.parquet"
        train.to_parquet(path)
        for subset_count in (1, 8, 9, 10, 11, 13, 16, 20, 26, 40):
            result, seconds, _ = time_call(
                fuzzytx.mfad, path, target, inputs="air_temp", method="subsets", subsets=subset_count
            )
            r2 = fuzzytx.predict(get_model(result), test).summary["r2"]
            print_row(f"s = {subset_count}", result.summary["determinacy"], r2, seconds)
    x = train[["air_temp"]].to_numpy()
    y = train[target].to_numpy()
    for label, peer, stride in [
        ("SVR, on a tenth of the rows", SVR(), 10),
        ("Perceptron", MLPRegressor(random_state=0), 1),
    ]:
        model, seconds, _ = time_call(make_pipeline(StandardScaler(), peer).fit, x[::stride], y[::stride])
        r2 = metrics.r2(test[target].to_numpy(), model.predict(test[["air_temp"]].to_numpy()))
        print_row(label, metrics.determinacy(y[::10], model.predict(x[::10])), r2, seconds)


if __name__ == "__main__":
    run_benchmarks(
        compare_mackey_glass,
        compare_temperatures,
        compare_arima,
        compare_classifiers,
        compare_pollution_rules,
        compare_subset_counts,
    )
