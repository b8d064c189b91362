"""Claims of `compare`: which part of a gap it names, how large, and when it names none."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

import fuzzytx
from benchmarks.simulations.claims import Claim
from fuzzytx.core.arrays import BoolArray, FloatArray

_LEVEL_COUNTS = {"region": 5, "channel": 3, "device": 2, "product": 12}
_POPULATION_ROW_COUNT = 40_000


class Scenario(NamedTuple):
    """A population whose rows can be drawn for either group.

    Attributes:
        table: The inputs of each member. `city`, within `region`, and `income`, which follows `age`, have no effect.
        means: Each member's expected target.
        draw_target: Adds noise to expected targets.
        noise_scale: The standard deviation of that noise.
        row_counts: The rows of the baseline and of the current group.
        is_binary: Whether the means are probabilities.
    """

    table: pd.DataFrame
    means: FloatArray
    draw_target: Callable[[FloatArray], FloatArray]
    noise_scale: float
    row_counts: tuple[int, int]
    is_binary: bool = False

    @property
    def relative_standard_error(self) -> float:
        """The standard error of a difference of means, for a standard deviation of 1."""
        return float(np.sqrt(sum(1 / count for count in self.row_counts)))


class PlantedShift(NamedTuple):
    """The result for a table with one shift, and the shift's kind, column, level and true size."""

    result: fuzzytx.Result
    effect: str
    column: str
    level: str | None
    size: float

    @property
    def matching_parts(self) -> pd.DataFrame:
        table = self.result.table
        return table[(table["effect"] == self.effect) & (table["column"] == self.column)]


def generate_scenario(rng: np.random.Generator) -> Scenario:
    """Draw the effects, the group sizes, and a normal, skewed or binary target."""
    count = _POPULATION_ROW_COUNT
    codes = {name: rng.choice(k, count, p=rng.dirichlet(np.full(k, 12))) for name, k in _LEVEL_COUNTS.items()}
    age = rng.integers(18, 80, count)
    score = sum(rng.permutation(np.linspace(-1, 1, k))[codes[name]] for name, k in _LEVEL_COUNTS.items())
    score = score + 1.5 * np.tanh((age - 48) / 20) + 0.5 * (codes["device"] - 0.5) * (codes["channel"] - 1)
    score /= score.std()
    table = pd.DataFrame(
        {name: pd.Categorical(values).rename_categories(f"{name}{{}}".format) for name, values in codes.items()}
    )
    table["city"] = pd.Categorical(4 * codes["region"] + rng.integers(4, size=count)).rename_categories("city{}".format)
    table["age"] = age
    table["income"] = (age * rng.lognormal(6, 0.4, count)).round()
    table["noise"] = rng.normal(size=count)
    row_count = int(np.exp(rng.uniform(np.log(3000), np.log(12_000))))
    baseline_count = int(row_count * rng.uniform(0.3, 0.7))
    row_counts = baseline_count, row_count - baseline_count
    unit = 10 ** rng.uniform(-2, 4)
    match rng.choice(["normal", "skewed", "binary"]):
        case "normal":
            noise = unit * rng.uniform(0.3, 1.5)
            means = unit * (score + rng.choice([0, 10]))
            return Scenario(table, means, lambda means: rng.normal(means, noise), noise, row_counts)
        case "skewed":
            shape = rng.uniform(2, 10)
            means = unit * np.exp(0.4 * score)
            noise = float(np.sqrt(np.mean(means**2) / shape))
            return Scenario(
                table, means, lambda means: means * rng.gamma(shape, 1 / shape, len(means)), noise, row_counts
            )
    means = 0.7 * expit(1.5 * score - 1)
    return Scenario(table, means, lambda means: 1.0 * (rng.random(len(means)) < means), 0.4, row_counts, is_binary=True)


def run_comparison(
    rng: np.random.Generator,
    scenario: Scenario,
    weights: FloatArray | None = None,
    current_means: FloatArray | None = None,
    aggregate: str = "mean",
) -> fuzzytx.Result:
    """Compare a sample of the population with one drawn by `weights`, whose targets have `current_means`."""
    count = len(scenario.table)
    baseline_rows = rng.choice(count, scenario.row_counts[0], replace=False)
    current_rows = rng.choice(count, scenario.row_counts[1], p=None if weights is None else weights / weights.sum())
    current_means = scenario.means if current_means is None else current_means
    table = scenario.table.iloc[np.append(baseline_rows, current_rows)].reset_index(drop=True)
    table["noise"] = rng.normal(size=len(table))
    table["period"] = np.repeat(["before", "after"], scenario.row_counts)
    table["y"] = scenario.draw_target(np.append(scenario.means[baseline_rows], current_means[current_rows]))
    return fuzzytx.compare(table, "y", "period", aggregate=aggregate, jobs=1)


def _choose_segment(rng: np.random.Generator, scenario: Scenario) -> tuple[str, str | None, BoolArray]:
    """Return a column, its level or None for a range of ages, and the members in it."""
    column = str(rng.choice([*_LEVEL_COUNTS, "age"]))
    if column == "age":
        return column, None, scenario.table["age"].to_numpy() >= rng.integers(45, 68)
    effects = pd.Series(scenario.means).groupby(scenario.table[column]).mean()
    level = str(effects.idxmax() if rng.random() < 0.5 else effects.idxmin())
    return column, level, (scenario.table[column] == level).to_numpy()


def _reweight_segment(is_member: BoolArray, share: float) -> FloatArray:
    """Return weights under which the members are `share` of the rows."""
    return np.where(is_member, share / is_member.mean(), (1 - share) / (1 - is_member.mean()))


def plant_mix_shift(rng: np.random.Generator) -> PlantedShift:
    """Raise the share of one segment by 20 to 35 points."""
    scenario = generate_scenario(rng)
    column, level, is_member = _choose_segment(rng, scenario)
    weights = _reweight_segment(is_member, min(0.95, is_member.mean() + rng.uniform(0.2, 0.35)))
    size = np.average(scenario.means, weights=weights) - scenario.means.mean()
    return PlantedShift(run_comparison(rng, scenario, weights), "mix", column, level, float(size))


def plant_rate_shift(rng: np.random.Generator) -> PlantedShift:
    """Raise the target in one segment by 6 to 20 standard errors, or a probability by at most 0.3."""
    scenario = generate_scenario(rng)
    column, level, is_member = _choose_segment(rng, scenario)
    share = is_member.mean()
    standard_error = scenario.noise_scale * scenario.relative_standard_error / np.sqrt(share * (1 - share))
    change = rng.uniform(6, 20) * standard_error
    if scenario.is_binary:
        change = min(change, 0.3)
    result = run_comparison(rng, scenario, current_means=scenario.means + change * is_member)
    return PlantedShift(result, "rate", column, level, change * share)


def is_shift_located(shift: PlantedShift) -> bool:
    """Return whether the largest named part has the shift's effect, column and level."""
    table = shift.result.table
    named = table[table["significant"]]
    if named.empty:
        return False
    part = named.iloc[int(named["contribution"].abs().argmax())]
    is_level_named = part["segment"] == shift.level if shift.level else part["segment"].startswith("at least")
    return bool((part["effect"], part["column"]) == (shift.effect, shift.column) and is_level_named)


def compute_size_error(shift: PlantedShift) -> float:
    return float(abs(shift.matching_parts["contribution"].sum() / shift.size - 1))


def is_size_covered(shift: PlantedShift) -> bool:
    parts = shift.matching_parts
    return len(parts) > 0 and bool(parts["lo_95"].iloc[0] <= shift.size <= parts["hi_95"].iloc[0])


def is_another_column_named(shift: PlantedShift) -> bool:
    table = shift.result.table
    return bool((~table["column"].isin(["", shift.column])).any())


def simulate_simpsons_paradox(rng: np.random.Generator) -> bool:
    """Every row's rate rises, and a shift toward the worst level lowers the mean by more."""
    scenario = generate_scenario(rng)
    column = str(rng.choice(["region", "channel", "device"]))
    worst_level = pd.Series(scenario.means).groupby(scenario.table[column]).mean().idxmin()
    is_member = (scenario.table[column] == worst_level).to_numpy()
    means = scenario.means + 2 * scenario.means.std() * ~is_member
    if scenario.is_binary:
        means = np.where(is_member, 0.2 * means, 0.45 + 0.4 * means)
    weights = _reweight_segment(is_member, rng.uniform(0.85, 0.95))
    mix = np.average(means, weights=weights) - means.mean()
    rate = -mix * rng.uniform(0.5, 0.7)
    result = run_comparison(rng, scenario._replace(means=means), weights, means + rate)
    summary = result.summary
    return bool(
        "Simpson" in result.headline and abs(summary["rate"] / rate - 1) < 0.3 and abs(summary["mix"] / mix - 1) < 0.15
    )


def simulate_random_halves(rng: np.random.Generator) -> bool:
    """Split a table at random, unevenly too, with a heavy-tailed or a rare target."""
    scenario = generate_scenario(rng)
    row_count = int(np.exp(rng.uniform(np.log(200), np.log(4000))))
    table = scenario.table.iloc[:row_count].copy()
    means = scenario.means[:row_count]
    targets = [
        scenario.draw_target(means),
        rng.lognormal(means / means.std(), 1.5),
        1.0 * (rng.random(row_count) < 0.04),
    ]
    table["y"] = targets[rng.integers(3)]
    table.loc[0, "y"] = 1
    table["half"] = np.where(rng.random(row_count) < rng.choice([0.15, 0.5]), "a", "b")
    is_even = (table["half"] == "a").mean() > 0.3
    result = fuzzytx.compare(table, "y", "half", aggregate="sum" if is_even and rng.random() < 0.5 else "mean", jobs=1)
    return "no more than chance" not in result.headline


def simulate_uniform_change(rng: np.random.Generator) -> bool:
    """Every row changes by the same amount or percentage. Return whether any column is named."""
    scenario = generate_scenario(rng)
    is_proportional = scenario.means.min() > 0 and rng.random() < 0.5
    means = scenario.means * rng.uniform(1.1, 1.4) if is_proportional else scenario.means + 0.5 * scenario.noise_scale
    return bool((run_comparison(rng, scenario, current_means=means).table["column"] != "").any())


def simulate_clustered_halves(rng: np.random.Generator) -> bool:
    """Split customers at random, each with several similar rows. Return whether anything is found."""
    customer_count = int(rng.integers(100, 400))
    customers = np.repeat(np.arange(customer_count), rng.integers(3, 12, customer_count))
    table = pd.DataFrame(
        {
            "customer_id": [f"c{customer}" for customer in customers],
            "plan": rng.choice(["basic", "plus", "pro"], customer_count)[customers],
            "half": rng.choice(["a", "b"], customer_count)[customers],
            "x": rng.normal(size=len(customers)),
        }
    )
    table["y"] = table["x"] + rng.normal(0, 2, customer_count)[customers] + rng.normal(size=len(customers))
    return bool(fuzzytx.compare(table, "y", "half", jobs=1).summary["found"])


def simulate_volume_coverage(rng: np.random.Generator) -> bool:
    """Draw Poisson row counts. Return whether the interval of the volume covers its expected size."""
    scenario = generate_scenario(rng)
    expected_counts = np.array(scenario.row_counts) // 4
    baseline_count, current_count = rng.poisson(expected_counts).tolist()
    result = run_comparison(rng, scenario._replace(row_counts=(baseline_count, current_count)), aggregate="sum")
    volume = result.table.iloc[0]
    return bool(volume["lo_95"] <= np.diff(expected_counts)[0] * scenario.means.mean() <= volume["hi_95"])


def _build_shift_claims(effect: str, plant_shift: Callable[[np.random.Generator], PlantedShift]) -> list[Claim]:
    return [
        Claim(
            f"compare_{effect}_located",
            f"`compare` puts a planted {effect} shift on the right column and segment",
            lambda rng: is_shift_located(plant_shift(rng)),
            minimum=0.9,
            test_seed_count=3,
        ),
        Claim(
            f"compare_{effect}_size",
            f"Median relative error of the size of a {effect} shift",
            lambda rng: compute_size_error(plant_shift(rng)),
            statistic="median",
            maximum=0.15,
            test_seed_count=3,
        ),
        Claim(
            f"compare_{effect}_coverage",
            f"The 95% interval of a {effect} shift covers its size",
            lambda rng: is_size_covered(plant_shift(rng)),
            minimum=0.9,
            test_seed_count=2,
        ),
        Claim(
            f"compare_{effect}_false_column",
            f"Another column is named beside a {effect} shift",
            lambda rng: is_another_column_named(plant_shift(rng)),
            maximum=0.05,
            test_seed_count=2,
        ),
    ]


CLAIMS = [
    *_build_shift_claims("mix", plant_mix_shift),
    *_build_shift_claims("rate", plant_rate_shift),
    Claim(
        "compare_simpson",
        "Simpson's paradox is named, with the mix within 15% and the rate within 30%",
        simulate_simpsons_paradox,
        minimum=0.9,
        test_seed_count=2,
    ),
    Claim(
        "compare_random_halves",
        "`compare` finds more than chance in random halves",
        simulate_random_halves,
        maximum=0.05,
    ),
    Claim(
        "compare_clustered_halves",
        "The same for random halves of the customers, with several rows each",
        simulate_clustered_halves,
        maximum=0.05,
        test_seed_count=3,
    ),
    Claim(
        "compare_uniform_change",
        "A column is named when all rows change by one amount or percentage",
        simulate_uniform_change,
        maximum=0.05,
        test_seed_count=2,
    ),
    Claim(
        "compare_volume_coverage",
        "The 95% interval of the volume covers its size",
        simulate_volume_coverage,
        minimum=0.9,
        test_seed_count=2,
    ),
]
