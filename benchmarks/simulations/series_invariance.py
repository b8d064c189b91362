"""A forecast does not depend on how its table is written, nor on columns and series that are unrelated to it.

Each case forecasts a generated table and a transformed copy, and measures the largest change of a forecast or an
interval bound.
"""

import functools
import tempfile
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

import fuzzytx
from benchmarks.simulations.claims import Claim

# For each pandas frequency, its seasonal period and the range of its history lengths.
_SCHEDULES = {"D": (7, 40, 200), "W-MON": (52, 30, 130), "MS": (12, 26, 72), "h": (24, 80, 240)}
# A single series with a plan and a shorter history may be refused, which leaves no forecast to compare.
_MIN_PROMO_HISTORY = 36
_SHOP_NAMES = ["Zürich", "Genève", "Basel", "Bern", "Chur", "Sion"]
_OUTPUT_COLUMNS = ["forecast", "lo_80", "hi_80"]
# Changes are in standard deviations of the noise. A rewritten table may change rounding errors, and nothing else.
_ROUNDING_TOLERANCE = 0.01
# Series are pooled, so other series may change a forecast, but by less than its noise.
_POOLING_TOLERANCE = 1.0


@dataclass(frozen=True)
class _Case:
    """A table with the columns `shop`, `date`, `units` and perhaps `promo`, and how to forecast it.

    Attributes:
        table: The history, and the future rows if there is a `promo`.
        horizon: The number of steps to forecast.
        noise_by_shop: The standard deviation of each shop's noise, in the original unit.
        with_totals: Whether the forecasts are reconciled.
        unit: The factor by which `units` has been multiplied.
        future: The future rows, if they are not in `table`.
    """

    table: pd.DataFrame
    horizon: int
    noise_by_shop: dict[str, float]
    with_totals: bool
    unit: float = 1
    future: pd.DataFrame | None = None


type _Transform = Callable[[np.random.Generator, _Case], _Case]


def _generate_case(rng: np.random.Generator) -> _Case:
    frequency = rng.choice(list(_SCHEDULES))
    period, min_length, max_length = _SCHEDULES[frequency]
    horizon = int(rng.integers(2, 8))
    has_promo = rng.random() < 0.5
    history_length = max(int(rng.integers(min_length, max_length)), _MIN_PROMO_HISTORY * has_promo)
    steps = np.arange(history_length + horizon * has_promo)
    dates = pd.date_range("2018-01-01", periods=len(steps), freq=frequency)
    season = rng.uniform(0, 0.3) * np.sin(2 * np.pi * steps / period)
    relative_noise = rng.uniform(0.02, 0.15)
    scale = 10 ** rng.uniform(0, 4)
    tables = []
    noise_by_shop = {}
    for shop in _SHOP_NAMES[: rng.integers(1, len(_SHOP_NAMES))]:
        level = scale * rng.uniform(1, 5)
        promo = (rng.random(len(steps)) < 0.2) * int(has_promo)
        means = level * (1 + season) * (1 + 0.4 * promo) * (1 + rng.uniform(-0.2, 0.3) * steps / len(steps))
        units = np.where(steps < history_length, means * rng.normal(1, relative_noise, len(steps)), np.nan)
        tables.append(pd.DataFrame({"shop": shop, "date": dates, "units": units.round(3), "promo": promo}))
        noise_by_shop[shop.casefold()] = level * relative_noise
    table = pd.concat(tables, ignore_index=True).drop(columns=[] if has_promo else ["promo"])
    return _Case(table, horizon, noise_by_shop, with_totals=len(tables) > 1 and rng.random() < 0.25)


def _forecast_in_noise_units(case: _Case) -> pd.DataFrame:
    """Return the forecasts and 80% bounds of the original shops, by shop and step, in units of their noise."""
    table = fuzzytx.forecast(
        case.table, "units", case.horizon, time="date", by="shop", totals=case.with_totals, future=case.future, jobs=1
    ).table
    shops = table["shop"].astype(str).str.normalize("NFC").str.strip().str.casefold()
    scaled = table[_OUTPUT_COLUMNS].div(case.unit * shops.map(case.noise_by_shop), axis=0)
    return scaled.set_index([shops, shops.groupby(shops).cumcount()])[shops.isin(case.noise_by_shop).to_numpy()]


def _is_forecast_changed(transform: _Transform, rng: np.random.Generator) -> bool:
    case = _generate_case(rng)
    forecasts = _forecast_in_noise_units(transform(rng, case))
    # The order of the series seeds the sample of training rows, and a respelled key may sort elsewhere. The original
    # gets the same order, so that any difference is more than seed noise.
    shop_order = [shop.title() for shop in forecasts.index.unique(0)]
    ordered_table = case.table.astype({"shop": pd.CategoricalDtype(shop_order)})
    is_reordered = transform is _respell_labels
    changes = forecasts - _forecast_in_noise_units(replace(case, table=ordered_table) if is_reordered else case)
    return not (changes.abs() <= _ROUNDING_TOLERANCE).all(axis=None)


def _is_changed_by_unrelated_series(rng: np.random.Generator) -> bool:
    """Add series with no season and no promotion effect, on other scales; the intermittent ones too."""
    case = replace(_generate_case(rng), with_totals=False)
    template = case.table[case.table["shop"] == _SHOP_NAMES[0]]
    tables = [case.table]
    for index in range(rng.integers(1, 6)):
        row_count = len(template)
        random_walk = 10 ** rng.uniform(0, 5) * np.exp(rng.normal(0, 0.05, row_count).cumsum())
        units = rng.poisson(0.5, row_count) if rng.random() < 0.3 else random_walk
        other = template.assign(shop=f"other {index}", units=units + 0 * template["units"])
        tables.append(other.assign(promo=rng.permutation(other["promo"])) if "promo" in other else other)
    extended_case = replace(case, table=pd.concat(tables, ignore_index=True))
    changes = _forecast_in_noise_units(extended_case) - _forecast_in_noise_units(case)
    return not changes["forecast"].abs().mean() <= _POOLING_TOLERANCE


def _shuffle_rows(rng: np.random.Generator, case: _Case) -> _Case:
    table = case.table.iloc[rng.permutation(len(case.table)), rng.permutation(case.table.shape[1])]
    return replace(case, table=table.reset_index(drop=True))


def _change_units(rng: np.random.Generator, case: _Case) -> _Case:
    unit = 10 ** rng.uniform(-6, 6)
    table = case.table.assign(units=case.table["units"] * unit)
    return replace(case, table=table.assign(promo=table["promo"] * 100) if "promo" in table else table, unit=unit)


def _respell_labels(rng: np.random.Generator, case: _Case) -> _Case:
    """Respell the keys on some rows or on all, which can change their order, and write `promo` as text."""
    respellings = [
        str.upper,
        str.lower,
        " {}".format,
        "{}\u00a0".format,
        functools.partial(unicodedata.normalize, "NFD"),
    ]
    shops = case.table["shop"]
    for shop in shops.unique():
        is_respelled = (shops == shop) & (rng.random(len(shops)) < rng.choice([0.05, 0.5, 1]))
        shops = shops.mask(is_respelled, respellings[rng.integers(len(respellings))](shop))
    table = case.table.assign(shop=shops)
    if "promo" in table:
        table["promo"] = table["promo"].map(dict(enumerate([("no", "yes"), ("regular", "flyer")][rng.integers(2)])))
    return replace(case, table=table)


def _change_file_format(rng: np.random.Generator, case: _Case) -> _Case:
    """Write the table to a file and read it back. Half the time, the future rows become a table of their own."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"sales.{rng.choice(['csv', 'tsv', 'parquet', 'jsonl', 'european.csv'])}")
        if "european" in path.name:
            case.table.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M", index=False)
        else:
            fuzzytx.write_table(case.table, path)
        table = fuzzytx.read_table(path)
    is_future = table["units"].isna()
    if is_future.any() and rng.random() < 0.5:
        return replace(case, table=table[~is_future], future=table[is_future].drop(columns="units"))
    return replace(case, table=table)


def _add_unrelated_columns(rng: np.random.Generator, case: _Case) -> _Case:
    """Add identifiers, notes, a constant, and a measurement that has no future values."""
    row_count = len(case.table)
    table = case.table.assign(
        row_id=np.arange(row_count) + rng.integers(1, 10_000),
        reference=[f"R-{number:06}" for number in rng.permutation(row_count)],
        note=np.where(rng.random(row_count) < 0.05, rng.choice(["checked", "estimate", "see mail"], row_count), None),
        currency="CHF",
        temperature=rng.normal(15, 5, row_count) + 0 * case.table["units"],
    )
    return replace(case, table=table)


_TRANSFORMS: dict[str, tuple[str, _Transform]] = {
    "row_order": ("the order of the rows and columns", _shuffle_rows),
    "units": ("the units", _change_units),
    "label_spelling": ("the spelling of keys and labels", _respell_labels),
    "file_format": ("the file format", _change_file_format),
    "unrelated_columns": ("unrelated columns", _add_unrelated_columns),
}

CLAIMS = [
    *(
        Claim(
            f"series_invariance_{name}",
            f"Forecasts or intervals that change with {description}",
            functools.partial(_is_forecast_changed, transform),
            maximum=0.05,
            test_seed_count=3,
        )
        for name, (description, transform) in _TRANSFORMS.items()
    ),
    Claim(
        "series_invariance_unrelated_series",
        "Forecasts that unrelated series change by more than the noise",
        _is_changed_by_unrelated_series,
        maximum=0.05,
        test_seed_count=3,
    ),
]
