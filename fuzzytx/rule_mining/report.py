"""The `Result` of mining rules about one target: its headline, table and charts."""

import decimal

import pandas as pd

from fuzzytx.events import log_warning
from fuzzytx.io.parsing.scalars import format_number
from fuzzytx.messages import format_count, format_option
from fuzzytx.preprocessing.training_data import TrainingData
from fuzzytx.result import layouts
from fuzzytx.result.charts import BarChart, Chart
from fuzzytx.result.result import Result
from fuzzytx.rule_mining.conditions import Condition
from fuzzytx.rule_mining.formatting import describe_token_condition, get_input_name
from fuzzytx.rule_mining.pruning import prune_model
from fuzzytx.rule_mining.rule import Rule
from fuzzytx.rule_mining.rules_model import RulesModel

# More bars make a chart too tall to read.
MAX_CHARTED_RULES = 20
# A threshold in a hint has three significant digits, and must not exceed the measure that it is to admit.
_ROUND_DOWN = decimal.Context(prec=3, rounding=decimal.ROUND_DOWN)


def build_rules_report(
    training_data: TrainingData,
    model: RulesModel,
    nearest_miss: Rule | None,
    thresholds: tuple[float, float],
    is_miss_unconfirmed: bool = False,
) -> Result:
    """Build the result for a rules model.

    Args:
        training_data: The rows that were mined.
        model: The mined rules.
        nearest_miss: The best rejected rule, which a warning reports if the model has no rules.
        thresholds: The minimum support and confidence, so that the warning can say which one to lower.
        is_miss_unconfirmed: Whether no rule passed the holdout tests, so that lower thresholds are not enough.
    """
    is_auto = model.method == "auto"
    target_name = training_data.target_name
    summary = dict(model.summary)
    table = model.build_rules_table()
    if model.rules:
        headline = f"{format_count(len(model.rules), 'rule')} about `{target_name}`"
        if is_auto:
            headline += f", {describe_confirmation(len(model.rules), 'rows')}"
        headline += f". The strongest: {model.format_rule(model.rules[0], quote_names=True)}."
        if weight_name := summary.get("weight"):
            headline += f" Means and shares are weighted by `{weight_name}`."
        if training_data.inlier_range:
            winsorized_mean = format_number(training_data.fit_target.compute_mean()[0], 3)
            headline += f" With its outliers winsorized, the overall mean is {winsorized_mean}."
    else:
        criterion = "was confirmed on held-out rows" if is_auto else "reaches the minimum support and confidence"
        headline = f"No rule about `{target_name}` {criterion}."
        if nearest_miss is not None:
            summary["nearest_miss"] = _describe_nearest_miss(model, nearest_miss)
        description = summary.get("nearest_miss", "none, as no condition has both enough rows and an effect")
        hint = _build_hint(nearest_miss, thresholds, is_miss_unconfirmed)
        log_warning(f"no rule qualifies. The nearest miss: {description}. {hint}")
    return Result(
        command="rules",
        headline=headline,
        summary=summary,
        tables={"rules": table},
        model=prune_model(model),
        components=lambda: build_rule_components_table(table),
        charts=lambda: _build_charts(table, model),
        layouts=layouts.RULE_LAYOUTS if is_auto else layouts.GRID_RULE_LAYOUTS,
        title=f"Rules about {target_name}",
        is_model_empty=not model.rules,
    )


def describe_confirmation(rule_count: int, unit: str) -> str:
    """Return the clause of a headline that says that its rules passed the holdout tests."""
    return f"{'each ' if rule_count > 1 else ''}confirmed on held-out {unit}"


def _describe_nearest_miss(model: RulesModel, rule: Rule) -> str:
    if model.method == "auto":
        measure = f"a held-out mean of {format_number(rule.holdout_mean, 3)}"
    else:
        measure = f"confidence {rule.confidence:.3f}"
    return f"{model.format_rule(rule)}, with support {rule.support:.3g} and {measure}"


def _build_hint(nearest_miss: Rule | None, thresholds: tuple[float, float], is_miss_unconfirmed: bool) -> str:
    """Return advice on which options to change so that `nearest_miss` passes."""
    if nearest_miss is None and thresholds[0]:
        return f"Lower {format_option('min_support')}, or give more rows."
    measures = () if nearest_miss is None else (nearest_miss.support, nearest_miss.confidence)
    changes = [
        f"{format_option(keyword)} from {threshold:g} to {_ROUND_DOWN.create_decimal(repr(value)).normalize():f}"
        for keyword, threshold, value in zip(("min_support", "min_confidence"), thresholds, measures, strict=False)
        if value < threshold
    ]
    sentences = [f"Lower {' and '.join(changes)}."] if changes else []
    if is_miss_unconfirmed or not changes:
        purpose = "To confirm it on held-out rows too, give" if changes else "Give"
        sentences.append(
            f"{purpose} more rows, or lower {format_option('max_order')} or {format_option('top')} to test fewer."
        )
    return " ".join(sentences)


def build_rule_components_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table of `Result.components`: each rule's sets, its component, and its coverage as `weight`."""
    components = table.filter(regex=r"^(input|set|about)_\d+$|^target$|^class$|^component$|^coverage$")
    return components.rename(columns={"coverage": "weight"})


def _build_charts(table: pd.DataFrame, model: RulesModel) -> list[Chart]:
    """Return bar charts of the effect and the coverage of the strongest rules."""
    top_rules = table.head(MAX_CHARTED_RULES)
    if not len(top_rules):
        return []
    labels = [f"{number}. {inputs}" for number, inputs in enumerate(_name_inputs(model)[:MAX_CHARTED_RULES], 1)]
    effects = {
        series_name: (top_rules[column] - top_rules["overall"]).to_numpy()
        for series_name, column in [("all rows", "mean"), ("held-out rows", "holdout_mean")]
        if top_rules[column].count()
    }
    if model.labels:
        value_label = "share of its class, above the overall share"
    else:
        value_label = f"mean {model.target}, less the overall mean"
    return [
        BarChart("Effect of each rule", value_label, labels, effects),
        BarChart("Coverage of each rule", "share of the rows", labels, {"": top_rules["coverage"].to_numpy()}),
    ]


def _name_inputs(model: RulesModel) -> list[str]:
    """Return the inputs of each rule, with the tokens that tell apart the rules on one text."""

    def name_input(condition: Condition) -> str:
        name = get_input_name(model.get_field(condition))
        token = model.get_token(condition)
        return f"{name} {describe_token_condition(condition, token)}" if token else name

    return [" + ".join(map(name_input, rule.conditions)) for rule in model.rules]
