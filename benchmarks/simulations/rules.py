"""Claims of `rules`: false discoveries, power, spurious conditions, effect sizes and invariance."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

import fuzzytx
from benchmarks.simulations.claims import Claim
from fuzzytx.rule_mining.rule import match_rules

type TargetSampler = Callable[[np.random.Generator, int], np.ndarray]

_COLUMN_TYPES = ["uniform", "normal", "lognormal", "rating", "indicator", "category", "incomplete"]
_FRESH_ROW_COUNT = 40_000
# The strength of a planted rule in the claims about power, in standard errors on the holdout half.
_PLANTED_Z_SCORE = 5


def sample_row_count(rng: np.random.Generator, minimum: int = 200, maximum: int = 3000) -> int:
    return int(np.exp(rng.uniform(np.log(minimum), np.log(maximum))))


@dataclass(frozen=True)
class ColumnDistribution:
    """The distribution of one input, from which both training rows and fresh rows are sampled."""

    column_type: str
    scale: float
    level_count: int

    def sample(self, rng: np.random.Generator, row_count: int) -> np.ndarray:
        match self.column_type:
            case "uniform":
                return self.scale * rng.random(row_count)
            case "normal":
                return self.scale * rng.normal(3, 1, row_count)
            case "lognormal":
                return self.scale * rng.lognormal(size=row_count)
            case "rating":
                return rng.integers(1, self.level_count + 1, row_count)
            case "indicator":
                return (rng.random(row_count) < 1 / self.level_count).astype(int)
            case "category":
                return rng.choice([f"level {index}" for index in range(self.level_count)], row_count)
            case _:
                return np.where(rng.random(row_count) < 0.2, np.nan, self.scale * rng.random(row_count))


def sample_schema(rng: np.random.Generator, max_column_count: int = 15) -> dict[str, ColumnDistribution]:
    return {
        f"x{index}": ColumnDistribution(rng.choice(_COLUMN_TYPES), 10 ** rng.uniform(-3, 5), rng.integers(2, 7))
        for index in range(rng.integers(3, max_column_count + 1))
    }


def sample_inputs(rng: np.random.Generator, schema: dict[str, ColumnDistribution], row_count: int) -> pd.DataFrame:
    return pd.DataFrame({name: distribution.sample(rng, row_count) for name, distribution in schema.items()})


# Null data


def sample_numeric_target(rng: np.random.Generator, row_count: int) -> np.ndarray:
    return 10 ** rng.uniform(-3, 5) * rng.normal(rng.uniform(-5, 5), 1, row_count)


def sample_skewed_target(rng: np.random.Generator, row_count: int) -> np.ndarray:
    """Return lognormal amounts, which in half of the cases are mostly zero."""
    nonzero_fraction = rng.choice([1, rng.uniform(0.1, 0.5)])
    return rng.lognormal(5, rng.uniform(1, 2), row_count) * (rng.random(row_count) < nonzero_fraction)


def sample_binary_target(rng: np.random.Generator, row_count: int) -> np.ndarray:
    return np.where(rng.random(row_count) < rng.uniform(0.15, 0.85), "yes", "no")


def sample_rare_target(rng: np.random.Generator, row_count: int) -> np.ndarray:
    event_count = max(4, int(rng.uniform(0.005, 0.05) * row_count))
    return (rng.permutation(row_count) < event_count).astype(int)


def sample_multiclass_target(rng: np.random.Generator, row_count: int) -> np.ndarray:
    frequencies = 1 / np.arange(1, rng.integers(5, 21) + 1)
    labels = [f"class {index}" for index in range(len(frequencies))]
    return rng.choice(labels, row_count, p=frequencies / frequencies.sum())


_TARGET_SAMPLERS: dict[str, TargetSampler] = {
    "numeric": sample_numeric_target,
    "skewed": sample_skewed_target,
    "binary": sample_binary_target,
    "rare": sample_rare_target,
    "multiclass": sample_multiclass_target,
}


def sample_null_table(
    rng: np.random.Generator, row_count: int, sample_target: TargetSampler | None = None, max_column_count: int = 15
) -> pd.DataFrame:
    """Return independent inputs and a target `y`, whose type is random unless `sample_target` is given."""
    sample_target = sample_target or _TARGET_SAMPLERS[rng.choice(list(_TARGET_SAMPLERS))]
    return sample_inputs(rng, sample_schema(rng, max_column_count), row_count).assign(y=sample_target(rng, row_count))


def has_rule(table: pd.DataFrame, target: str | None = None, **options: str) -> bool:
    return not fuzzytx.rules(table, target, jobs=1, **options).table.empty


def simulate_null_target(sample_target: TargetSampler, rng: np.random.Generator) -> bool:
    return has_rule(sample_null_table(rng, sample_row_count(rng), sample_target), "y")


def simulate_null_without_target(rng: np.random.Generator) -> bool:
    return has_rule(sample_null_table(rng, sample_row_count(rng), max_column_count=7))


def simulate_null_indicators(rng: np.random.Generator) -> bool:
    """Mine independent 0/1 columns, whose rows repeat by coincidence, with or without a target."""
    frequencies = rng.uniform(0.03, rng.uniform(0.1, 0.6), rng.integers(5, 21))
    table = pd.DataFrame(rng.random((sample_row_count(rng), len(frequencies))) < frequencies).astype(int)
    has_target = rng.random() < 0.5
    return has_rule(table.add_prefix("item"), f"item{frequencies.argmax()}" if has_target else None)


def simulate_null_duplicates(rng: np.random.Generator) -> bool:
    """Mine a table in which all rows, or only some, have several copies."""
    has_target = rng.random() < 0.7
    table = sample_null_table(rng, sample_row_count(rng, 100, 800), max_column_count=15 if has_target else 6)
    # Without a continuous column, a copy cannot be told from an independent observation.
    table["amount"] = rng.lognormal(size=len(table))
    is_copied = rng.random(len(table)) < rng.choice([1, rng.uniform(0.1, 0.9)])
    copy_counts = np.where(is_copied, rng.integers(2, 7), 1)
    return has_rule(table.loc[rng.permutation(table.index.repeat(copy_counts))], "y" if has_target else None)


def simulate_null_entities(is_group_named: bool, rng: np.random.Generator) -> bool:
    """Mine a join of entities and their events, in which `y` is constant or clustered within an entity."""
    has_target = rng.random() < 0.7
    entities = sample_null_table(rng, sample_row_count(rng, 60, 400), max_column_count=10 if has_target else 4)
    entities["customer_id"] = [f"C{number:05d}" for number in rng.permutation(len(entities))]
    event_counts = 1 + rng.poisson(rng.uniform(2, 10), len(entities))
    table = entities.loc[rng.permutation(entities.index.repeat(event_counts))].reset_index(drop=True)
    table["amount"] = rng.lognormal(size=len(table))
    if table["y"].dtype == float:
        table["y"] += rng.choice([0, 0.3, 1]) * table["y"].std() * rng.normal(size=len(table))
    options = {"group": "customer_id"} if is_group_named else {"ignore": "customer_id"}
    return has_rule(table, "y" if has_target else None, **options)


def sample_order_lines(rng: np.random.Generator, basket_count: int) -> pd.DataFrame:
    """Return order lines whose products are drawn independently, with varying popularity and basket sizes."""
    popularity = np.arange(1, rng.integers(15, 400)) ** -rng.uniform(0, 1.3)
    mean_size = rng.uniform(1.5, 8)
    match rng.choice(["geometric", "poisson", "lognormal", "wholesale"]):
        case "geometric":
            sizes = rng.geometric(1 / mean_size, basket_count)
        case "poisson":
            sizes = 1 + rng.poisson(mean_size - 1, basket_count)
        case "lognormal":
            sizes = np.ceil(rng.lognormal(np.log(mean_size) - 0.5, 1, basket_count)).astype(int)
        case _:
            sizes = 1 + rng.poisson(np.where(rng.random(basket_count) < 0.05, 10, 1) * mean_size / 2)
    orders = np.arange(basket_count).repeat(sizes)
    products = rng.choice(len(popularity), len(orders), p=popularity / popularity.sum())
    return pd.DataFrame({"order": orders, "product": np.char.add("p", products.astype(str))})


def simulate_null_baskets(rng: np.random.Generator) -> bool:
    return has_rule(sample_order_lines(rng, sample_row_count(rng, 300, 10_000)), basket="order", item="product")


# Planted rules


@dataclass(frozen=True)
class PlantedRule:
    """A population in which a conjunction of one or two conditions shifts the target `y`.

    Attributes:
        schema: The distribution of each input.
        intervals: The interval of each numeric column of the rule, or the level of a categorical one.
        base_rate: The event rate outside the rule for a binary target, or None for unit normal noise.
        effect: The difference between the mean inside the rule and the mean outside it.
    """

    schema: dict[str, ColumnDistribution]
    intervals: dict[str, tuple[float, float] | str]
    base_rate: float | None
    effect: float = 0

    def match_conditions(self, table: pd.DataFrame) -> np.ndarray:
        """Return the mask of each condition, shape (condition_count, row_count)."""
        return np.array(
            [
                table[name] == interval if isinstance(interval, str) else table[name].between(*interval)
                for name, interval in self.intervals.items()
            ]
        )

    def compute_means(self, table: pd.DataFrame) -> np.ndarray:
        return (self.base_rate or 0) + self.effect * self.match_conditions(table).all(axis=0)

    def sample_table(self, rng: np.random.Generator, row_count: int) -> pd.DataFrame:
        table = sample_inputs(rng, self.schema, row_count)
        means = self.compute_means(table)
        return table.assign(y=rng.normal(means) if self.base_rate is None else rng.binomial(1, means))


def plant_rule(rng: np.random.Generator, row_count: int, z_score: float) -> PlantedRule:
    """Return a rule whose weakest condition has `z_score` standard errors on half of `row_count` rows.

    A condition's strength is the two-sample z-score between the rule's rows and those that fail only that condition.
    """
    while True:
        schema = sample_schema(rng)
        sample = sample_inputs(rng, schema, 5000)
        intervals: dict[str, tuple[float, float] | str] = {}
        for name in rng.choice(list(schema), rng.integers(1, 3), replace=False):
            if schema[name].column_type == "category":
                intervals[name] = "level 0"
            elif rng.random() < 0.5:
                intervals[name] = -np.inf, sample[name].quantile(rng.uniform(0.15, 0.5))
            else:
                intervals[name] = sample[name].quantile(rng.uniform(0.5, 0.85)), np.inf
        base_rate = rng.choice([None, rng.uniform(0.05, 0.4)])
        masks = PlantedRule(schema, intervals, base_rate).match_conditions(sample)
        inside_count = masks.all(axis=0).mean() * row_count / 2
        outside_count = min((~mask & (masks.sum(axis=0) == len(masks) - 1)).mean() for mask in masks) * row_count / 2
        # A z-score has no meaning on a handful of rows.
        if min(inside_count, outside_count) < 15:
            continue
        if base_rate is None:
            effect = rng.choice([-1, 1]) * z_score * np.sqrt(1 / inside_count + 1 / outside_count)
            return PlantedRule(schema, intervals, None, effect)
        rates = np.linspace(base_rate, 0.95, 500)
        standard_errors = np.sqrt(rates * (1 - rates) / inside_count + base_rate * (1 - base_rate) / outside_count)
        if (is_strong := rates - base_rate >= z_score * standard_errors).any():
            return PlantedRule(schema, intervals, base_rate, rates[is_strong.argmax()] - base_rate)


def list_rule_inputs(rules: pd.DataFrame) -> list[set[str]]:
    return [set(inputs.split(" + ")) for inputs in rules["inputs"]]


def simulate_planted_rule(rng: np.random.Generator) -> bool:
    row_count = sample_row_count(rng)
    planted = plant_rule(rng, row_count, _PLANTED_Z_SCORE)
    rules = fuzzytx.rules(planted.sample_table(rng, row_count), "y", jobs=1).table
    return set(planted.intervals) in list_rule_inputs(rules)


def simulate_noise_condition(rng: np.random.Generator) -> bool:
    row_count = sample_row_count(rng)
    planted = plant_rule(rng, row_count, rng.uniform(5, 20))
    rules = fuzzytx.rules(planted.sample_table(rng, row_count), "y", jobs=1).table
    return any(inputs - set(planted.intervals) for inputs in list_rule_inputs(rules))


def simulate_effect_error(rng: np.random.Generator) -> float:
    """Return the relative error of a random reported rule's effect, against its effect in the population."""
    while True:
        row_count = sample_row_count(rng)
        planted = plant_rule(rng, row_count, rng.uniform(4, 10))
        model = fuzzytx.rules(planted.sample_table(rng, row_count), "y", jobs=1).model
        if model.rules:
            break
    rule = model.rules[rng.integers(len(model.rules))]
    fresh_rows = sample_inputs(rng, planted.schema, _FRESH_ROW_COUNT)
    features, _ = model.encoding.encode_inputs(model.encoding.parse_columns(fresh_rows, model.parsing_metadata))
    (is_match,) = match_rules([rule.conditions], features.get_block())
    means = planted.compute_means(fresh_rows)
    if model.labels and model.labels[rule.output_index] == 0:
        means = 1 - means
    true_effect = means[is_match].mean() - means.mean()
    return abs((rule.mean - model.overall_means[rule.output_index]) / true_effect - 1)


def sample_planted_pair(rng: np.random.Generator, basket_count: int, z_score: float) -> tuple[pd.DataFrame, float]:
    """Return the indicators of two products whose association has `z_score` on half of the baskets, and its lift."""
    torch_rate = rng.uniform(0.03, 0.2)
    base_rate = rng.uniform(0.02, 0.2)
    rates = np.linspace(base_rate, 1, 2000)
    variances = rates * (1 - rates) / torch_rate + base_rate * (1 - base_rate) / (1 - torch_rate)
    is_strong = rates - base_rate >= z_score * np.sqrt(variances / (basket_count / 2))
    confidence = rates[is_strong].min(initial=1)
    has_torch = rng.random(basket_count) < torch_rate
    has_battery = rng.random(basket_count) < np.where(has_torch, confidence, base_rate)
    lift = confidence / (torch_rate * confidence + (1 - torch_rate) * base_rate)
    return pd.DataFrame({"torch": has_torch, "battery": has_battery}), lift


def simulate_planted_indicators(rng: np.random.Generator) -> bool:
    """Plant a pair among sparse 0/1 columns, whose rows repeat by coincidence."""
    row_count = sample_row_count(rng, 600)
    pair, _ = sample_planted_pair(rng, row_count, _PLANTED_Z_SCORE)
    frequencies = rng.uniform(0.03, rng.uniform(0.1, 0.5), rng.integers(4, 21))
    table = pd.DataFrame(rng.random((row_count, len(frequencies))) < frequencies).add_prefix("item").join(pair)
    return {"torch"} in list_rule_inputs(fuzzytx.rules(table.astype(int), "battery", jobs=1).table)


def mine_planted_pair(rng: np.random.Generator, z_score: float) -> tuple[pd.DataFrame, float]:
    """Return the basket rules for a pair among independent products, with a column `is_planted`, and its true lift."""
    basket_count = sample_row_count(rng, 1000, 10_000)
    pair, lift = sample_planted_pair(rng, basket_count, z_score)
    pair_lines = [pd.DataFrame({"order": np.flatnonzero(pair[name]), "product": name}) for name in pair]
    lines = pd.concat([sample_order_lines(rng, basket_count), *pair_lines])
    rules = fuzzytx.rules(lines, basket="order", item="product", jobs=1).table
    return rules.assign(is_planted=rules["if_items"].isin(list(pair)) & rules["then_item"].isin(list(pair))), lift


def simulate_planted_pair(rng: np.random.Generator) -> bool:
    return bool(mine_planted_pair(rng, _PLANTED_Z_SCORE)[0]["is_planted"].any())


def simulate_noise_item(rng: np.random.Generator) -> bool:
    return not mine_planted_pair(rng, rng.uniform(5, 15))[0]["is_planted"].all()


def simulate_lift_error(rng: np.random.Generator) -> float:
    while True:
        rules, true_lift = mine_planted_pair(rng, _PLANTED_Z_SCORE)
        if rules["is_planted"].any():
            return abs((rules["lift"][rules["is_planted"]].iloc[0] - 1) / (true_lift - 1) - 1)


# Invariance


def simulate_row_order(rng: np.random.Generator) -> bool:
    row_count = sample_row_count(rng)
    table = plant_rule(rng, row_count, rng.uniform(4, 10)).sample_table(rng, row_count)
    original = fuzzytx.rules(table, "y", jobs=1).table
    shuffled = fuzzytx.rules(table.iloc[rng.permutation(row_count)], "y", jobs=1).table
    return original["rule"].tolist() == shuffled["rule"].tolist()


def simulate_units(rng: np.random.Generator) -> bool:
    """Return whether the planted rule is reported, or not, alike in two systems of units."""
    row_count = sample_row_count(rng)
    planted = plant_rule(rng, row_count, rng.uniform(6, 12))
    table = planted.sample_table(rng, row_count)
    converted = table.assign(
        **{
            name: 10 ** rng.uniform(-6, 6) * (column + rng.uniform(-10, 10) * column.std())
            for name, column in table.select_dtypes(float).items()
        }
    )
    original_inputs = list_rule_inputs(fuzzytx.rules(table, "y", jobs=1).table)
    converted_inputs = list_rule_inputs(fuzzytx.rules(converted, "y", jobs=1).table)
    return (set(planted.intervals) in original_inputs) == (set(planted.intervals) in converted_inputs)


def make_null_claim(name: str, data_description: str, simulate_case: Callable[[np.random.Generator], bool]) -> Claim:
    description = f"`rules` reports a rule on null data: {data_description}"
    return Claim(f"rules_null_{name}", description, simulate_case, maximum=0.05, test_seed_count=4)


CLAIMS = [
    *(
        make_null_claim(name, f"a {name} target", functools.partial(simulate_null_target, sample_target))
        for name, sample_target in _TARGET_SAMPLERS.items()
    ),
    make_null_claim("without_target", "no target", simulate_null_without_target),
    make_null_claim("indicators", "independent 0/1 columns", simulate_null_indicators),
    make_null_claim("baskets", "baskets of varying size and popularity", simulate_null_baskets),
    make_null_claim("duplicates", "duplicate rows", simulate_null_duplicates),
    make_null_claim("named_entities", "entities that `group` names", functools.partial(simulate_null_entities, True)),
    make_null_claim("detected_entities", "entities, without `group`", functools.partial(simulate_null_entities, False)),
    Claim(
        "rules_power",
        "`rules` finds a rule that is 5 standard errors strong in the holdout rows",
        simulate_planted_rule,
        minimum=0.9,
    ),
    Claim(
        "rules_basket_power",
        "`rules` finds a pair of products that is 5 standard errors strong in the holdout baskets",
        simulate_planted_pair,
        minimum=0.9,
    ),
    Claim(
        "rules_indicator_power",
        "`rules` finds such a pair among 0/1 columns",
        simulate_planted_indicators,
        minimum=0.9,
    ),
    Claim(
        "rules_noise_item",
        "Beside a true pair, any reported basket rule has an independent product",
        simulate_noise_item,
        maximum=0.05,
    ),
    Claim(
        "rules_noise_condition",
        "Beside a true rule, any reported rule has a condition on a noise column",
        simulate_noise_condition,
        maximum=0.05,
    ),
    Claim(
        "rules_effect_error",
        "Median relative error of a reported rule's effect, against fresh rows",
        simulate_effect_error,
        statistic="median",
        maximum=0.15,
        test_seed_count=9,
    ),
    Claim(
        "rules_lift_error",
        "Median relative error of a basket rule's lift above 1",
        simulate_lift_error,
        statistic="median",
        maximum=0.15,
        test_seed_count=9,
    ),
    Claim(
        "rules_row_order",
        "`rules` reports identical rules after the rows are shuffled",
        simulate_row_order,
        minimum=1,
        test_seed_count=3,
    ),
    Claim(
        "rules_units",
        "`rules` finds the same planted rule after a change of units",
        simulate_units,
        minimum=0.95,
        test_seed_count=3,
    ),
]
