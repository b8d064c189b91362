"""The fitted rules model, which applies its rules to new rows and formats them in the units of the input data."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fuzzytx.core import expressions, parallel
from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.inspection.performance import PerformanceReference
from fuzzytx.io.names import to_natural_sort_key
from fuzzytx.io.parsing.statistics import ColumnType
from fuzzytx.messages import format_count
from fuzzytx.models.base import Model, PredictOptions
from fuzzytx.preprocessing.categories import Label
from fuzzytx.preprocessing.encoding import Encoding, InputField
from fuzzytx.preprocessing.input_diagnostics import InputDiagnostics
from fuzzytx.preprocessing.text.tokenizer import split_words, to_text_cells
from fuzzytx.rule_mining.conditions import Condition, round_to_ranks
from fuzzytx.rule_mining.decision_list import DecisionList, assign_rule_numbers, split_row_blocks
from fuzzytx.rule_mining.formatting import (
    describe_token_condition,
    format_condition,
    format_means,
    format_percentage,
    format_ratio,
    format_value,
    get_input_name,
    quote_if,
)
from fuzzytx.rule_mining.rule import Rule, compute_firing_strengths
from fuzzytx.rule_mining.tokens import TokenFeature, find_tokens

# A ratio closer to 1 than this has too few informative digits, so the difference is printed instead.
_MIN_RELATIVE_EFFECT = 0.05
_COLUMNS = ["rule", "inputs", "label", "component", "support", "confidence", "coverage", "holdout_mean", "overall"]


@dataclass(frozen=True, eq=False)
class RulesModel(Model):
    """A set of rules about one target.

    Attributes:
        encoding: The input columns that the conditions refer to.
        rules: The rules, strongest first.
        labels: The class labels; empty for a numeric target.
        overall_means: The target's mean, or each class's proportion, shape (output_count,).
        contexts: The values that are small, medium and big for each output, shape (output_count, 3).
        decision_list: The prediction for the rows assigned to each rule. If None, it is the rule's component or class.
        is_nonnegative: Whether the target is never negative, so that a mean can be given as a ratio to the overall one.
        separator_threshold: The magnitude from which numbers in a rule have thousands separators. It is stored, because
            `predict` outputs the text of a rule, which must not change for a saved model.
        tokens: The features that follow the inputs of `encoding`, for conditions on text.
        performance_reference: The metrics of the training rows, each left out of the mean of its group.
    """

    encoding: Encoding
    rules: tuple[Rule, ...]
    labels: tuple[Label, ...]
    overall_means: FloatArray
    contexts: FloatArray
    decision_list: DecisionList | None = None
    is_nonnegative: bool = False
    separator_threshold: float = 1000
    tokens: tuple[TokenFeature, ...] = ()
    performance_reference: PerformanceReference | None = None

    def __post_init__(self) -> None:
        # The kernels do no bounds checking, so the indices from a model file are validated here.
        feature_count = len(self.encoding.inputs) + len(self.tokens)
        for rule in self.rules:
            for condition in rule.conditions:
                if condition.column_index not in range(feature_count):
                    raise ValueError(
                        f"a condition's column_index must be in [0, {feature_count}); got {condition.column_index!r}"
                    )

    def get_required_columns(self, available_columns: Sequence[str]) -> dict[str, ColumnType | None]:
        return dict(self.encoding.column_types)

    def predict_frame(self, rows: pd.DataFrame, options: PredictOptions) -> tuple[pd.DataFrame, InputDiagnostics]:
        """Return each row's assigned rule, its firing strength as `fit`, and the prediction for that rule's group."""
        parsed_rows = self.encoding.parse_columns(rows, self.parsing_metadata)
        inputs, diagnostics = self.encoding.encode_inputs(parsed_rows)
        token_values = self._find_tokens(parsed_rows)
        antecedents = [rule.conditions for rule in self.rules]
        order = None if self.decision_list is None else self.decision_list.order

        def assign_block(block: slice) -> tuple[Array, FloatArray, Array]:
            """Return the rule number, the firing strength and the status of each row in `block`."""
            x = inputs.get_block(block)
            status_codes, status_texts = self.encoding.compute_row_statuses(x, inputs.take_rows(block))
            x = np.vstack([x, *(values[block] for values in token_values)])
            numbers = assign_rule_numbers(antecedents, order, x)
            strengths = np.vstack([np.zeros(x.shape[1]), compute_firing_strengths(antecedents, x)])
            return numbers, strengths[numbers, np.arange(len(numbers))], np.array(status_texts, object)[status_codes]

        block_results = parallel.map_in_threads(assign_block, split_row_blocks(inputs.row_count, len(self.rules)))
        rule_numbers, firing_strengths, statuses = (np.concatenate(parts) for parts in zip(*block_results, strict=True))
        # Both arrays are indexed by rule number, where 0 is no rule.
        if self.decision_list is None:
            means = np.array([self.overall_means.max(), *(rule.component for rule in self.rules)])
            output_indices = np.array([self.overall_means.argmax(), *(rule.output_index for rule in self.rules)])
        else:
            means = self.decision_list.means.max(axis=1)
            output_indices = self.decision_list.means.argmax(axis=1)

        columns: dict[str, Any] = {}
        if self.labels:
            columns["prediction"] = pd.Series(self.labels).array.take(output_indices[rule_numbers])
            columns["share"] = means[rule_numbers]
        else:
            columns["prediction"] = means[rule_numbers]
        columns["rule_number"] = pd.arrays.IntegerArray(rule_numbers.astype(np.int64), rule_numbers == 0)
        columns["rule"] = pd.array(["", *self._applied_rule_texts], "string").take(rule_numbers)
        columns["fit"] = firing_strengths
        if self.decision_list is not None:
            columns |= {f"p_{label}": self.decision_list.means[rule_numbers, k] for k, label in enumerate(self.labels)}
        columns["status"] = np.where((rule_numbers == 0) & (statuses == "ok"), "no rule fits", statuses)
        return pd.DataFrame(columns, index=rows.index), diagnostics

    def _find_tokens(self, parsed_rows: pd.DataFrame) -> list[Array]:
        """Return the values of each of `tokens`, which are sorted by their input."""
        values = []
        for input_index, tokens in itertools.groupby(self.tokens, lambda token: token.input_index):
            cells = to_text_cells(parsed_rows[self.encoding.inputs[input_index].column])
            values += find_tokens(list(tokens), split_words(cells))
        return values

    def get_token(self, condition: Condition) -> TokenFeature | None:
        """Return the token that `condition` is about, if it is on text."""
        token_index = condition.column_index - len(self.encoding.inputs)
        return self.tokens[token_index] if token_index >= 0 else None

    def get_input_index(self, condition: Condition) -> int:
        """Return the index of the input that `condition` is on."""
        token = self.get_token(condition)
        return condition.column_index if token is None else token.input_index

    def get_field(self, condition: Condition) -> InputField:
        """Return the input that `condition` is on."""
        return self.encoding.inputs[self.get_input_index(condition)]

    def get_class_labels(self) -> tuple[Label, ...]:
        return self.labels

    @property
    def supports_monitoring(self) -> bool:
        return True

    def get_performance_reference(self) -> PerformanceReference | None:
        return self.performance_reference

    def get_weight_column(self) -> str | None:
        return self.summary.get("weight")

    def build_description_tables(self) -> dict[str, pd.DataFrame]:
        return {"rules": self.build_rules_table()}

    @cached_property
    def _rule_texts(self) -> list[str]:
        return [self.format_rule(rule) for rule in self.rules]

    @cached_property
    def _applied_rule_texts(self) -> list[str]:
        """The text of each rule, with the statistics of the rows assigned to it instead of all its matching rows."""
        decision_list = self.decision_list
        if decision_list is None:
            return self._rule_texts
        exception = "another rule fits better" if decision_list.order is None else "a rule that is tried first applies"
        texts = []
        for rule, means, row_count in zip(
            self.rules, decision_list.means[1:], decision_list.row_counts[1:].tolist(), strict=True
        ):
            antecedent = self._format_antecedent(rule)
            if row_count != rule.row_count:
                antecedent += f", unless {exception},"
            consequent = self._format_consequent(rule.output_index, means[rule.output_index], row_count)
            texts.append(f"IF {antecedent} THEN {consequent}")
        return texts

    def get_consequent_label(self, rule: Rule) -> str:
        """Return the linguistic expression for a rule's component, such as "very big"."""
        context = expressions.LinguisticContext(*self.contexts[rule.output_index])
        return expressions.find_best_expression(rule.component, context)

    def format_rule(self, rule: Rule, quote_names: bool = False) -> str:
        """Format a rule with its row count and mean or, if it has no row count, in the survey's linguistic form.

        With `quote_names`, column names and labels are in backticks.
        """
        if rule.row_count is None:
            consequent = self._format_linguistic_consequent(rule, quote_names)
        else:
            consequent = self._format_consequent(rule.output_index, rule.mean, rule.row_count, quote_names)
        return f"IF {self._format_antecedent(rule, quote_names)} THEN {consequent}"

    def _format_antecedent(self, rule: Rule, quote_names: bool = False) -> str:
        return " AND ".join(self._format_condition(rule, condition, quote_names) for condition in rule.conditions)

    def _format_condition(self, rule: Rule, condition: Condition, quote_names: bool) -> str:
        field = self.get_field(condition)
        if token := self.get_token(condition):
            return f"{quote_if(field.column, quote_names)} {describe_token_condition(condition, token)}"
        return format_condition(
            condition,
            field,
            np.array([self.encoding.low[condition.column_index], self.encoding.high[condition.column_index]]),
            omit_crisp_label=rule.row_count is not None,
            quote_names=quote_names,
            separator_threshold=self.separator_threshold,
        )

    def _format_linguistic_consequent(self, rule: Rule, quote_names: bool) -> str:
        """Format a grid rule's component, and compare it with the overall mean."""
        target = quote_if(self.target, quote_names)
        overall_mean = self.overall_means[rule.output_index]
        if self.labels:
            label = quote_if(_format_class_label(self.labels[rule.output_index]), quote_names)
            comparison = f"overall {format_percentage(overall_mean)}; lift {rule.component / overall_mean:.1f}"
            return f"{target} is {label} in {format_percentage(rule.component)} of rows ({comparison})"
        mean_text, overall_text = format_means(
            rule.component, overall_mean, self.contexts[0], extra_digits=0, separator_threshold=self.separator_threshold
        )
        return f"mean {target} is {self.get_consequent_label(rule)} ({mean_text}; overall {overall_text})"

    def _format_consequent(self, output_index: int, mean: float, row_count: int, quote_names: bool = False) -> str:
        """Format an output's `mean` over `row_count` rows, and compare it with the overall mean."""
        overall_mean = self.overall_means[output_index]
        target = quote_if(self.target, quote_names)
        count_text = format_count(row_count, "row")
        if self.labels:
            label = quote_if(_format_class_label(self.labels[output_index]), quote_names)
            comparison = f"{format_ratio(mean / overall_mean)} times the usual {format_percentage(overall_mean)}"
            return f"{target} is {label} in {format_percentage(mean)} ({count_text}; {comparison})"
        mean_text, overall_text = format_means(
            mean, overall_mean, self.contexts[0], extra_digits=1, separator_threshold=self.separator_threshold
        )
        if self.is_nonnegative and abs(mean / overall_mean - 1) >= _MIN_RELATIVE_EFFECT:
            comparison = f"{format_ratio(mean / overall_mean)} times"
        else:
            # Subtract the rounded values, so that the three printed numbers are consistent.
            difference = abs(float(mean_text.replace(",", "")) - float(overall_text.replace(",", "")))
            difference_text = format_value(float(f"{difference:.6g}"), self.separator_threshold)
            comparison = f"{difference_text} {'above' if mean > overall_mean else 'below'}"
        return f"mean {target} is {mean_text} ({count_text}; {comparison} the usual {overall_text})"

    def build_rules_table(self) -> pd.DataFrame:
        """Return the `rules` table: each rule's text, its measures, and the fields of each of its conditions."""
        if not self.rules:
            class_columns = ["class", "lift"] if self.labels else []
            return pd.DataFrame([], columns=[*_COLUMNS, *class_columns, "rows", "mean"])
        decision_list = self.decision_list
        order = [] if decision_list is None or decision_list.order is None else decision_list.order.tolist()
        priority_by_index = {rule_index: priority for priority, rule_index in enumerate(order, 1)}
        records = []
        for rule_index, (rule, text) in enumerate(zip(self.rules, self._rule_texts, strict=True)):
            record = self._build_measure_fields(rule, text)
            if decision_list is not None:
                if decision_list.order is not None:
                    record["applied_order"] = priority_by_index.get(rule_index)
                row_count = decision_list.row_counts[rule_index + 1]
                record["applied_rows"] = row_count
                record["applied_mean"] = decision_list.means[rule_index + 1, rule.output_index] if row_count else np.nan
            for number, condition in enumerate(rule.conditions, 1):
                record |= self._build_condition_fields(condition, number)
            records.append(record)
        table = pd.DataFrame(records)
        return table.astype({"applied_order": "Int64"}) if "applied_order" in table else table

    def _build_measure_fields(self, rule: Rule, text: str) -> dict[str, Any]:
        """Return the fields of the `rules` table from `rule` to `mean`."""
        distinct_names = {get_input_name(self.get_field(condition)) for condition in rule.conditions}
        input_names = " + ".join(sorted(distinct_names, key=to_natural_sort_key))
        overall_mean = self.overall_means[rule.output_index]
        measures = rule.component, rule.support, rule.confidence, rule.coverage, rule.holdout_mean, overall_mean
        fields = dict(zip(_COLUMNS, (text, input_names, self.get_consequent_label(rule), *measures), strict=True))
        mean = rule.component if rule.row_count is None else rule.mean
        if self.labels:
            fields |= {"class": self.labels[rule.output_index], "lift": mean / overall_mean}
        row_count = round(rule.coverage * self.summary["rows"]) if rule.row_count is None else rule.row_count
        return fields | {"rows": row_count, "mean": mean}

    def _build_condition_fields(self, condition: Condition, number: int) -> dict[str, Any]:
        """Return the fields `input`, `set`, `about`, `from` and `to`, each suffixed with the condition's `number`."""
        field = self.get_field(condition)
        if token := self.get_token(condition):
            parts = {"input": field.column, "set": describe_token_condition(condition, token)}
            return {f"{prefix}_{number}": parts.get(prefix) for prefix in ("input", "set", "about", "from", "to")}
        is_category = field.categories and condition.low is not None
        fields: dict[str, Any] = {
            f"input_{number}": get_input_name(field),
            f"set_{number}": field.categories[int(condition.typical_value)] if is_category else condition.label,
        }
        low, high = round_to_ranks(condition) if field.scale else (condition.low, condition.high)
        for prefix, value in [("about", condition.typical_value), ("from", low), ("to", high)]:
            fields[f"{prefix}_{number}"] = (
                None if field.categories or value is None else field.decode(np.array([value]))[0]
            )
        return fields


def _format_class_label(label: Label) -> str:
    """Format a label as in the input: the integer code 5 is stored as 5.0 if its column has missing values."""
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
