"""Whether `mfad --update` accepts fresh rows of the same source, and rejects corrupt ones."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import fuzzytx
from benchmarks.simulations.claims import Claim

type RowGenerator = Callable[[int], pd.DataFrame]

_LIGHT_TAILED_NOISE = ("normal", "heteroscedastic", "counts")
_HEAVY_TAILED_NOISE = ("student", "lognormal", "rare claims")


def _draw_log_uniform(rng: np.random.Generator, low: int, high: int) -> int:
    return round(float(low * (high / low) ** rng.random()))


def _make_source(rng: np.random.Generator, noise_type: str) -> RowGenerator:
    """Return a generator of rows with the inputs `x` and `shop`, the target `y`, and its true `mean`."""
    shop_effects = rng.normal(0, 0.4, rng.integers(2, 9))
    shop_shares = rng.dirichlet(np.full(len(shop_effects), 2))
    frequency = rng.uniform(1, 6)
    noise_level = 10 ** rng.uniform(-1.5, 0)
    tail_weight = rng.uniform(1, 2)
    scale = 10 ** rng.uniform(-3, 6)
    is_skewed = rng.random() < 0.5
    missing_fraction = rng.choice([0, 0.03])

    def generate_rows(row_count: int) -> pd.DataFrame:
        x = rng.exponential(0.3, row_count) if is_skewed else rng.random(row_count)
        shops = rng.choice(len(shop_effects), row_count, p=shop_shares)
        mean = np.exp(1 + 0.5 * np.sin(frequency * x) + shop_effects[shops])
        normal = rng.normal(size=row_count)
        y = {
            "normal": mean + noise_level * normal,
            "heteroscedastic": mean * (1 + noise_level * normal / 2),
            "counts": rng.poisson(mean / noise_level) * noise_level,
            "student": mean + noise_level * rng.standard_t(1.5 + tail_weight, row_count),
            "lognormal": mean * np.exp(tail_weight * normal - tail_weight**2 / 2),
            "rare claims": mean * (rng.random(row_count) < 0.1) * np.exp(normal - 0.5) / 0.1,
        }[noise_type]
        observed_x = np.where(rng.random(row_count) < missing_fraction, np.nan, x)
        shop_names = [f"shop {shop}" for shop in shops]
        return pd.DataFrame({"x": observed_x, "shop": shop_names, "y": scale * y, "mean": scale * mean})

    return generate_rows


def _fit_history(rng: np.random.Generator, generate_rows: RowGenerator, directory: Path) -> fuzzytx.Result:
    """Fit a model, and apply up to two updates of any size."""
    path = directory / "history.parquet"
    generate_rows(_draw_log_uniform(rng, 200, 3000)).to_parquet(path)
    result = fuzzytx.mfad(path, "y", inputs=["x", "shop"], jobs=1)
    for _ in range(rng.integers(3)):
        result = _add_rows(result, generate_rows(_draw_log_uniform(rng, 1, 300)), directory)
    return result


def _add_rows(previous: fuzzytx.Result, rows: pd.DataFrame, directory: Path) -> fuzzytx.Result:
    path = directory / f"day{previous.summary['rows']}.parquet"
    rows.to_parquet(path)
    return fuzzytx.mfad(path, update=previous.model, all_new=True, jobs=1)


def _simulate_fresh_rows(rng: np.random.Generator, noise_types: tuple[str, ...]) -> bool:
    generate_rows = _make_source(rng, str(rng.choice(noise_types)))
    with tempfile.TemporaryDirectory() as directory:
        history = _fit_history(rng, generate_rows, Path(directory))
        return not _add_rows(history, generate_rows(_draw_log_uniform(rng, 1, 3000)), Path(directory)).ok


def _simulate_corrupt_rows(rng: np.random.Generator) -> bool:
    """Corrupt a batch by a change of unit, a sentinel in some rows, or a shift or noise of 5 to 10 held-out RMSEs."""
    corruption = rng.choice(["unit", "sentinel", "shift", "noise"])
    generate_rows = _make_source(rng, str(rng.choice(_LIGHT_TAILED_NOISE + _HEAVY_TAILED_NOISE)))
    with tempfile.TemporaryDirectory() as directory:
        history = _fit_history(rng, generate_rows, Path(directory))
        assert history.model is not None
        test_rows = generate_rows(2000)
        rmse = np.sqrt(np.square(history.model.predict(test_rows)["prediction"] - test_rows["y"]).mean())
        rows = generate_rows(_draw_log_uniform(rng, 30, 3000))
        error_size = rng.uniform(5, 10) * rmse
        if corruption == "unit":
            rows["y"] *= float(rng.choice([100, 1000]))
        elif corruption == "sentinel":
            rows.loc[:: rng.integers(2, 20), "y"] = -999 * rows["mean"].mean()
        else:
            rows["y"] += error_size * (rng.choice([-1, 1]) if corruption == "shift" else rng.normal(size=len(rows)))
        return not _add_rows(history, rows, Path(directory)).ok


CLAIMS = [
    Claim(
        "update_false_refusal",
        "`mfad --update` refuses fresh rows of the same source",
        lambda rng: _simulate_fresh_rows(rng, _LIGHT_TAILED_NOISE),
        maximum=0.02,
    ),
    Claim(
        "update_false_refusal_heavy_tails",
        "`mfad --update` refuses fresh rows of the same heavy-tailed source",
        lambda rng: _simulate_fresh_rows(rng, _HEAVY_TAILED_NOISE),
        maximum=0.02,
    ),
    Claim(
        "update_detection",
        "`mfad --update` refuses rows in another unit, with sentinels, or with at least 5 times the error",
        _simulate_corrupt_rows,
        minimum=0.9,
    ),
]
