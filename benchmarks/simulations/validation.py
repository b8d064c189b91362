"""Claims about the validation of table models: `found`, the held-out scores, and invariance."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import rankdata

import fuzzytx
from benchmarks.simulations.claims import Claim
from fuzzytx.result.result import Result

type Generator = np.random.Generator

_EFFECT_STANDARD_ERRORS = 5
_TEST_ROW_COUNT = 10_000
_MAX_SCORE_GAP = 0.02
_ROUNDING_TOLERANCE = 1e-12  # A score is summed in the order of the rows.


def draw_row_count(rng: Generator, low: int = 200, high: int = 3000) -> int:
    return int(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_inputs(rng: Generator, row_count: int, column_count: int | None = None, prefix: str = "x") -> pd.DataFrame:
    """Return independent columns of random types and scales."""
    samplers = [
        lambda: rng.normal(size=row_count) * 10 ** rng.uniform(-2, 4),
        lambda: rng.lognormal(3, 1, row_count).round(2),
        lambda: rng.integers(rng.integers(2, 60), size=row_count),
        lambda: np.char.add("level_", rng.integers(rng.integers(2, 15), size=row_count).astype(str)),
        lambda: np.where(rng.random(row_count) < 0.2, np.nan, rng.random(row_count)),
    ]
    indices = range(column_count or rng.integers(2, 8))
    return pd.DataFrame({f"{prefix}{j}": samplers[rng.integers(len(samplers))]() for j in indices})


def draw_labels(rng: Generator, probabilities: np.ndarray) -> np.ndarray:
    return np.where(rng.random(len(probabilities)) < probabilities, "yes", "no")


def fit_table(table: pd.DataFrame, **options: object) -> Result:
    """Run `dependency` or `classify`, according to the type of the column `y`."""
    command = fuzzytx.dependency if pd.api.types.is_numeric_dtype(table["y"]) else fuzzytx.classify
    return command(table, "y", jobs=1, **options)


def draw_rare_labels(rng: Generator, row_count: int) -> np.ndarray:
    return np.where(rng.permutation(row_count) < rng.integers(2, 20), "yes", "no")


NULL_TARGETS: dict[str, Callable[[Generator, int], np.ndarray]] = {
    "numbers": lambda rng, count: rng.normal(rng.uniform(-5, 5), 1, count) * 10 ** rng.uniform(-3, 6),
    "two_classes": lambda rng, count: draw_labels(rng, np.full(count, rng.uniform(0.1, 0.9))),
    "many_classes": lambda rng, count: rng.choice(list("abcde"), count, p=rng.dirichlet(np.full(5, 3))),
    "rare_class": draw_rare_labels,
    "heavy_tails": lambda rng, count: rng.pareto(rng.uniform(1, 3), count) * (rng.random(count) < rng.uniform(0.05, 1)),
}


def is_null_target_found(target_kind: str, rng: Generator) -> bool:
    row_count = draw_row_count(rng)
    return fit_table(draw_inputs(rng, row_count).assign(y=NULL_TARGETS[target_kind](rng, row_count))).ok


def is_null_count_found(rng: Generator) -> bool:
    """From 1 to 300 events occur at a constant rate. The exposure depends on an input."""
    row_count = draw_row_count(rng)
    years = rng.uniform(0.1, 3, row_count)
    counts = rng.multinomial(int(300 ** (rng.random() ** 2)), years / years.sum())
    table = draw_inputs(rng, row_count).assign(years=years, tenure=years + rng.normal(size=row_count), y=counts)
    return fit_table(table, exposure="years").ok


def is_null_with_duplicates_found(rng: Generator) -> bool:
    row_count = draw_row_count(rng, 100, 800)
    y = NULL_TARGETS[rng.choice(["numbers", "two_classes"])](rng, row_count)
    table = draw_inputs(rng, row_count).assign(amount=rng.normal(size=row_count), y=y)
    return fit_table(table.sample(frac=rng.uniform(1, 4), replace=True, random_state=rng)).ok


def draw_entity_rows(rng: Generator, entity_count: int, mean_size: float) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the shuffled rows of a join of entities with their transactions, and each row's entity index."""
    entity = rng.permutation(np.arange(entity_count).repeat(1 + rng.poisson(mean_size - 1, entity_count)))
    columns = {
        "age": rng.integers(18, 80, entity_count)[entity],
        "income": rng.lognormal(10, 0.5, entity_count).round()[entity],
        "region": rng.choice(["north", "south", "west"], entity_count)[entity],
        "amount": rng.normal(size=len(entity)),
    }
    return pd.DataFrame(columns), entity


def fit_with_identifier(rng: Generator, table: pd.DataFrame, entity: np.ndarray, is_constant: bool) -> Result:
    """Fit `table` with an identifier that is ignored, left out or, if the target is constant, an input or absent."""
    keys = rng.permutation(entity.max() + 1)[entity] + 1000
    match rng.integers(5 if is_constant else 2):
        case 0:
            return fit_table(table.assign(holder=keys), ignore="holder")
        case 1:
            return fit_table(table.assign(contact=[f"user{key}@example.com" for key in keys]))
        case 2:
            return fit_table(table.assign(policy_id=keys))
        case 3:
            return fit_table(table.assign(holder=[f"H{key}" for key in keys]))
    return fit_table(table)


def is_null_with_entities_found(rng: Generator) -> bool:
    entity_count = draw_row_count(rng, 40, 400)
    table, entity = draw_entity_rows(rng, entity_count, rng.uniform(2, 8))
    is_constant = rng.random() < 0.6
    if is_constant:
        y = NULL_TARGETS[rng.choice(["numbers", "two_classes", "many_classes"])](rng, entity_count)[entity]
    else:
        y = rng.normal(size=entity_count)[entity] + rng.normal(0, rng.uniform(0.2, 1.5), len(entity))
    return fit_with_identifier(rng, table.assign(y=y), entity, is_constant).ok


def is_independent_table_grouped(rng: Generator) -> bool:
    """A store has a real effect and attributes. The ignored columns derive from the target or from an input."""
    row_count = draw_row_count(rng, 400)
    store_count = rng.integers(5, 100)
    store = rng.integers(store_count, size=row_count)
    table = draw_inputs(rng, row_count).assign(age=rng.integers(18, 80, row_count), x=rng.normal(size=row_count))
    table["store"] = store if rng.random() < 0.5 else np.char.add("S", store.astype(str))
    table["floor_area"] = rng.uniform(100, 900, store_count)[store]
    y = rng.uniform(0, 3) * rng.normal(size=store_count)[store] + table["x"] + np.sin(table["age"] / 10)
    y += rng.normal(0, rng.uniform(0.1, 1), row_count)
    ignored = {
        "rounded_target": (y * rng.uniform(2, 30)).round(),
        "correlated": (10 * (y + rng.normal(size=row_count))).round(),
        "birth_year": 2025 - table["age"],
        "store_name": np.char.add("Store ", store.astype(str)),
    }
    table = table.assign(**ignored, y=y if rng.random() < 0.5 else np.where(y > 0, "yes", "no"))
    return "grouped_by" in fit_table(table, ignore=list(ignored), max_order=1).summary


def is_effect_found(target_kind: str, rng: Generator) -> bool:
    """The slope of one input is `_EFFECT_STANDARD_ERRORS` standard errors from zero."""
    row_count = draw_row_count(rng)
    x = [rng.normal(size=row_count), rng.random(row_count), rng.integers(2, size=row_count)][rng.integers(3)]
    effect = (x - x.mean()) / x.std() * _EFFECT_STANDARD_ERRORS / np.sqrt(row_count) * rng.choice([-1, 1])
    table = draw_inputs(rng, row_count).assign(**{f"x{rng.integers(8)}": x})
    if target_kind == "numbers":
        return fit_table(table.assign(y=(effect + rng.normal(size=row_count)) * 10 ** rng.uniform(-3, 6))).ok
    if target_kind == "classes":
        rate = rng.uniform(0.25, 0.75)
        return fit_table(table.assign(y=draw_labels(rng, rate + effect * np.sqrt(rate * (1 - rate))))).ok
    years = rng.uniform(0.5, 1.5, row_count)
    rate = rng.uniform(0.3, 5)
    counts = rng.poisson(years * rate * np.exp(effect / np.sqrt(rate)))
    return fit_table(table.assign(years=years, y=counts), exposure="years").ok


def draw_target(rng: Generator, signal: np.ndarray) -> np.ndarray:
    """Return numbers or two classes that depend on `signal`, at a random noise level."""
    noise_scale = rng.uniform(0.3, 1.2)
    if rng.random() < 0.5:
        return signal + rng.normal(0, noise_scale, len(signal))
    return draw_labels(rng, expit(1.7 * signal / noise_scale))


def draw_signal_table(rng: Generator, row_count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a table, and the function of its inputs that the target depends on."""
    a, b = rng.normal(size=(2, row_count))
    shop = rng.integers(6, size=row_count)
    signal = np.sin(rng.uniform(1, 2) * a) + rng.uniform(0, 0.7) * a * b + 0.5 * rng.normal(size=6)[shop]
    table = draw_inputs(rng, row_count).assign(a=a, b=b, shop=np.char.add("shop_", shop.astype(str)))
    return table.assign(y=draw_target(rng, signal)), signal


def get_score(result: Result, suffix: str | None = None) -> float:
    """Return the headline's metric: the held-out R² or AUC, or the one whose key has `suffix`."""
    if "auc" in result.summary:
        return float(result.summary[f"auc{suffix or ''}"])
    return float(result.summary[f"r2{suffix or '_holdout'}"])


def compute_score(y: pd.Series, predictions: np.ndarray) -> float:
    """Return the R² of `predictions` for numbers, or their AUC for the class "yes"."""
    if pd.api.types.is_numeric_dtype(y):
        return float(1 - np.mean(np.square(predictions - y)) / y.var(ddof=0))
    ranks = rankdata(predictions)
    return float(0.5 + (ranks[y == "yes"].mean() - ranks[y == "no"].mean()) / len(y))


def measure_gap(
    result: Result, table: pd.DataFrame, signal: np.ndarray, is_scored: np.ndarray, is_test: np.ndarray
) -> float:
    """Return the score that `result` reports for the `is_scored` rows, minus its saved model's on the `is_test` rows.

    The same difference for the true `signal` is subtracted as a control variate. Its mean is 0, and it removes most of
    the sampling noise.
    """
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "saved.model"
        result.model.save(path)
        predictions = fuzzytx.load(path).predict(table[is_test], jobs=1)
    y = table["y"]
    reported_score = get_score(result, "_later" if "later_by" in result.summary else None)
    test_score = compute_score(y[is_test], predictions["p_yes" if "p_yes" in predictions else "prediction"].to_numpy())
    sampling_noise = compute_score(y[is_scored], signal[is_scored]) - compute_score(y[is_test], signal[is_test])
    return reported_score - test_score - sampling_noise


def measure_gap_on_fresh_rows(rng: Generator, **options: object) -> float:
    row_count = draw_row_count(rng, 500)
    table, signal = draw_signal_table(rng, row_count + _TEST_ROW_COUNT)
    is_train = np.arange(len(table)) < row_count
    return measure_gap(fit_table(table[is_train], **options), table, signal, is_train, ~is_train)


def measure_gap_on_fresh_entities(rng: Generator) -> float:
    entity_count = draw_row_count(rng, 200, 600)
    total_count = entity_count + 2000
    table, entity = draw_entity_rows(rng, total_count, rng.uniform(2, 6))
    signal = (table["age"].to_numpy() - 49) / 18
    entity_effect = rng.uniform(0.4, 1) * rng.normal(size=total_count)[entity]
    is_constant = rng.random() < 0.5
    if is_constant:
        table["y"] = draw_target(rng, (signal + entity_effect)[np.unique(entity, return_index=True)[1]])[entity]
    else:
        signal += 0.5 * table["amount"].to_numpy()
        table["y"] = draw_target(rng, signal + entity_effect)
    is_train = entity < entity_count
    result = fit_with_identifier(rng, table[is_train], entity[is_train], is_constant)
    # New entities have new identifiers.
    return measure_gap(result, table.assign(holder="new", policy_id=1000 + entity), signal, is_train, ~is_train)


def measure_method_gap_on_fresh_entities(method: str, rng: Generator) -> float:
    """Return the held-out R² or accuracy of a method that could recall entities, minus its model's on new entities.

    An ignored column is the key. Each entity has many rows, so that its income identifies it on a fine grid.
    """
    entity_count = draw_row_count(rng, 60, 200)
    total_count = entity_count + 500
    table, entity = draw_entity_rows(rng, total_count, rng.uniform(10, 30))
    keys = rng.permutation(total_count)[entity]
    table["customer"] = keys if rng.random() < 0.5 else np.char.add("C", keys.astype(str))
    table["income"] = rng.uniform(1e4, 1e5, total_count).round()[entity]
    signal = 1.5 * table["amount"].to_numpy()
    y = signal + rng.normal(size=total_count)[entity] + rng.normal(0, rng.uniform(0.1, 0.5), len(entity))
    table["y"] = np.where(y > 0, "yes", "no") if method == "mfc" else y
    is_train = entity < entity_count
    options = {"inputs": ["amount", "income"], "method": method, "jobs": 1}
    if method in ("mfc", "subsets"):  # The papers' own searches stop at a coarse grid.
        options["nodes"] = [3, int(rng.integers(10, 25))]
    if method == "mfc":
        result = fuzzytx.classify(table[is_train], "y", **options)
    else:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / f"table.{rng.choice(['csv', 'parquet'])}"
            fuzzytx.write_table(table[is_train], path)
            result = fuzzytx.mfad(path, "y", **options, **({"subsets": 2} if method == "subsets" else {}))
    predictions = result.model.predict(table[~is_train], jobs=1)["prediction"].to_numpy()
    # The control variate of `measure_gap`.
    if method == "mfc":
        is_correct = (signal > 0) == (y > 0)
        gap = result.summary["accuracy"] - np.mean(predictions == table["y"][~is_train])
        return float(gap - is_correct[is_train].mean() + is_correct[~is_train].mean())
    train_score, test_score = (compute_score(table["y"][rows], signal[rows]) for rows in (is_train, ~is_train))
    return get_score(result) - compute_score(table["y"][~is_train], predictions) - train_score + test_score


def measure_gap_on_later_times(rng: Generator) -> float:
    """Each day has its own level, which random folds can learn but which does not carry over to later days."""
    day_count = rng.integers(60, 150)
    day = np.arange(day_count + 300).repeat(rng.integers(8, 20))
    x = rng.normal(size=len(day))
    table = draw_inputs(rng, len(day), 2).assign(date=pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"), x=x)
    table["y"] = draw_target(rng, x + rng.uniform(0.3, 0.8) * rng.normal(size=day.max() + 1)[day])
    is_train = day < day_count
    result = fit_table(table[is_train], time="date" if rng.random() < 0.5 else None)
    first_scored_index = is_train.sum() - result.summary.get("later_rows", result.summary["holdout_rows"])
    return measure_gap(result, table, x, is_train & (np.arange(len(day)) >= first_scored_index), ~is_train)


def convert_units(rng: Generator, table: pd.DataFrame) -> pd.DataFrame:
    numbers = table.select_dtypes(float)
    return table.assign(**{name: numbers[name] * 10 ** rng.uniform(-6, 6) for name in numbers})


def respell_labels(rng: Generator, table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with other labels, in another alphabetical order, in every text column."""
    columns = {}
    for name in table.select_dtypes(exclude="number"):
        codes, labels = pd.factorize(table[name])
        prefixes = np.char.mod("É%d_", rng.permutation(len(labels)))
        columns[name] = prefixes[codes] + table[name]
    return table.assign(**columns)


def convert_file_format(rng: Generator, table: pd.DataFrame) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / f"table.{rng.choice(['csv', 'parquet', 'jsonl'])}"
        match path.suffix:
            case ".csv":
                table.to_csv(path, index=False)
            case ".parquet":
                table.to_parquet(path)
            case _:
                table.to_json(path, orient="records", lines=True, double_precision=15)
        return fuzzytx.read_table(path)


TRANSFORMATIONS: dict[str, Callable[[Generator, pd.DataFrame], pd.DataFrame]] = {
    "row_order": lambda rng, table: table.sample(frac=1, random_state=rng),
    "column_order": lambda rng, table: table[rng.permutation(table.columns)],
    "units": convert_units,
    "label_spelling": respell_labels,
    "file_format": convert_file_format,
    "unrelated_columns": lambda rng, table: table.join(draw_inputs(rng, len(table), 3, "unrelated_")),
}
_EXACT_TRANSFORMATIONS = ("row_order", "column_order")


def measure_score_change(transformation: str, rng: Generator) -> float:
    """Return the absolute change of the held-out score. A third of the tables have several rows per entity."""
    if rng.random() < 1 / 3:
        table, entity = draw_entity_rows(rng, 500, 3)
        signal = table["amount"].to_numpy() + rng.normal(size=500)[entity]
        table = table.assign(contact=[f"user{key}@example.com" for key in entity], y=draw_target(rng, signal))
    else:
        table, _ = draw_signal_table(rng, draw_row_count(rng, 500, 2000))
    return abs(get_score(fit_table(TRANSFORMATIONS[transformation](rng, table))) - get_score(fit_table(table)))


_NULL_CASES: dict[str, Callable[[Generator], bool]] = {
    **{kind: functools.partial(is_null_target_found, kind) for kind in NULL_TARGETS},
    "counts_with_exposure": is_null_count_found,
    "entities": is_null_with_entities_found,
    "duplicates": is_null_with_duplicates_found,
}
_GAP_CASES: dict[str, Callable[[Generator], float]] = {
    "fresh_rows": measure_gap_on_fresh_rows,
    "fresh_rows_with_max_terms": functools.partial(measure_gap_on_fresh_rows, max_terms=3),
    "fresh_entities": measure_gap_on_fresh_entities,
    "later_times": measure_gap_on_later_times,
}

CLAIMS = [
    *(
        Claim(
            f"validation_null_{name}",
            f"`found` on null data: {name.replace('_', ' ')}",
            simulate_case,
            maximum=0.05,
            test_seed_count=4,
        )
        for name, simulate_case in _NULL_CASES.items()
    ),
    *(
        Claim(
            f"validation_power_{kind}",
            f"`found` for an effect of 5 standard errors: {kind}",
            functools.partial(is_effect_found, kind),
            minimum=0.9,
        )
        for kind in ("numbers", "classes", "counts")
    ),
    Claim(
        "validation_false_entity",
        "Folds grouped by a store, or by an ignored column that leaks",
        is_independent_table_grouped,
        maximum=0.05,
    ),
    *(
        Claim(
            f"validation_gap_{name}",
            f"Reported R² or AUC minus the saved model's: {name.replace('_', ' ')}",
            simulate_case,
            statistic="mean",
            minimum=-_MAX_SCORE_GAP,
            maximum=_MAX_SCORE_GAP,
            # A score on a few dozen days is the noisiest of these.
            test_seed_count=12 if name == "later_times" else 4,
        )
        for name, simulate_case in _GAP_CASES.items()
    ),
    *(
        Claim(
            f"validation_entity_optimism_{method}",
            f"Reported {metric} minus the model's on fresh entities: `{command} --method {method}`",
            functools.partial(measure_method_gap_on_fresh_entities, method),
            statistic="mean",
            maximum=_MAX_SCORE_GAP,
        )
        for command, method, metric in [
            ("classify", "mfc", "accuracy"),
            *(("mfad", method, "R²") for method in ("exact", "subsets", "boosted")),
        ]
    ),
    *(
        Claim(
            f"validation_invariance_{name}",
            f"Absolute change of the held-out R² or AUC with {name.replace('_', ' ')}",
            functools.partial(measure_score_change, name),
            statistic="mean",
            maximum=_ROUNDING_TOLERANCE if name in _EXACT_TRANSFORMATIONS else _MAX_SCORE_GAP,
            test_seed_count=2,
        )
        for name in TRANSFORMATIONS
    ),
]
