"""Monitoring in `predict`: false alarms on fresh rows from the training source, and the power to find a degradation."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import fuzzytx
from benchmarks.simulations.claims import Claim

_TARGET_KINDS = ("normal", "skewed", "count", "binary", "rare", "multiclass")
_FILES_PER_MODEL = 4  # A fit costs far more than a prediction.
_GROUP_SIZE = 6


def _draw_rows(
    rng: np.random.Generator, row_count: int, *, kind: str, strength: float, scale: float, is_grouped: bool
) -> pd.DataFrame:
    """Return rows with weights. Those of one `customer` share an input and part of their noise, if `is_grouped`."""
    customers = np.arange(row_count) // (_GROUP_SIZE if is_grouped else 1)
    x1 = rng.normal(size=row_count)[customers]
    x2 = rng.uniform(-1.5, 1.5, row_count)
    signal = strength * (x1 + 0.7 * np.sin(2 * x2))
    noise = 0.8 * rng.normal(size=row_count)[customers] + 0.6 * rng.normal(size=row_count)
    uniform = rng.random(row_count)
    targets: dict[str, Callable[[], Any]] = {
        "normal": lambda: scale * (signal + noise),
        "skewed": lambda: scale * np.exp(0.5 * signal + 0.7 * noise),
        "count": lambda: rng.poisson(np.exp(0.5 * signal + 0.3 * noise)),
        "binary": lambda: np.where(uniform < expit(1.5 * signal + noise), "yes", "no"),
        "rare": lambda: np.where(uniform < expit(signal + noise - 3), "yes", "no"),
        "multiclass": lambda: np.array(["a", "b", "c"])[np.digitize(signal + noise, [-0.7, 0.7])],
    }
    weights = rng.lognormal(0, 0.8, row_count)
    return pd.DataFrame({"customer": customers, "x1": x1, "x2": x2, "w": weights, "y": targets[kind]()})


def _fit_model(
    rng: np.random.Generator, kinds: tuple[str, ...], min_row_count: int
) -> tuple[Any, Callable[[int], pd.DataFrame]]:
    """Return a table or rules model, and a function that draws fresh rows from its source."""
    kind = str(rng.choice(kinds))
    is_grouped = rng.random() < 0.3
    draw_rows = functools.partial(
        _draw_rows, rng, kind=kind, strength=rng.uniform(0.8, 2), scale=10 ** rng.uniform(-2, 4), is_grouped=is_grouped
    )
    fit: Any = fuzzytx.dependency if kind in _TARGET_KINDS[:3] else fuzzytx.classify
    if rng.random() < 0.3:
        fit = fuzzytx.rules
    result = fit(
        draw_rows(int(min_row_count * 4 ** rng.random())),
        "y",
        inputs=["x1", "x2"],
        group="customer" if is_grouped else None,
        weight="w" if rng.random() < 0.3 else None,
        jobs=1,
    )
    return result.model, draw_rows


def _raises_alarm(model: Any, rows: pd.DataFrame) -> bool:
    return not fuzzytx.predict(model, rows, fail_on_degradation=True, jobs=1).ok


def simulate_false_alarms(rng: np.random.Generator) -> float:
    """Return the share of fresh files of 20 to 5,000 rows that fail. Some lack the groups and the weights."""
    model, draw_rows = _fit_model(rng, _TARGET_KINDS, 200)
    files = (draw_rows(int(20 * 250 ** rng.random())) for _ in range(_FILES_PER_MODEL))
    files = (rows.drop(columns=["customer", "w"]) if rng.random() < 0.3 else rows for rows in files)
    return float(np.mean([_raises_alarm(model, rows) for rows in files]))


def simulate_rule_false_alarm(rng: np.random.Generator) -> bool:
    """Return whether a large fresh file fails for rules, whose training scores are of the rows that selected them."""
    kind = str(rng.choice(["normal", "binary", "multiclass"]))
    draw_rows = functools.partial(_draw_rows, rng, kind=kind, strength=rng.uniform(0.5, 2), scale=1, is_grouped=False)
    weight = "w" if rng.random() < 0.4 else None
    result = fuzzytx.rules(draw_rows(int(200 * 20 ** rng.random())), "y", inputs=["x1", "x2"], weight=weight, jobs=1)
    return _raises_alarm(result.model, draw_rows(6000))


def simulate_lost_signal(rng: np.random.Generator) -> bool:
    """Return whether an alarm is raised once the outcomes of half of the rows no longer depend on the inputs."""
    model, draw_rows = _fit_model(rng, ("normal", "binary", "multiclass"), 800)
    rows = draw_rows(int(rng.integers(800, 3000)))
    rows["y"] = rows["y"].where(rng.random(len(rows)) < 0.5, draw_rows(len(rows))["y"])
    return _raises_alarm(model, rows)


def simulate_shifted_level(rng: np.random.Generator) -> bool:
    """Return whether `bias` is degraded once the outcomes shift by half of their standard deviation."""
    model, draw_rows = _fit_model(rng, ("normal",), 800)
    rows = draw_rows(int(rng.integers(800, 3000)))
    rows["y"] += rng.choice([-0.5, 0.5]) * rows["y"].std()
    return "bias" in fuzzytx.predict(model, rows, jobs=1).summary["degraded"]


CLAIMS = [
    Claim(
        "monitoring_false_alarms",
        "Files of fresh rows that fail `--fail-on-degradation`",
        simulate_false_alarms,
        statistic="mean",
        maximum=0.01,
    ),
    Claim(
        "monitoring_rule_false_alarms",
        "Large files of fresh rows that fail it for a rules model",
        simulate_rule_false_alarm,
        maximum=0.01,
    ),
    Claim(
        "monitoring_lost_signal",
        "Alarms when half of the outcomes no longer depend on the inputs",
        simulate_lost_signal,
        minimum=0.9,
        test_seed_count=3,
    ),
    Claim(
        "monitoring_shifted_level",
        "`bias` degraded by a shift of half a standard deviation",
        simulate_shifted_level,
        minimum=0.9,
        test_seed_count=3,
    ),
]
