"""Rule mining without a target.

Each column is the target in turn, on a sample of the rows. One Holm correction covers the candidates of all
columns. The strongest rules are then selected, except those that repeat a relationship that is already reported.
"""

import dataclasses
import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd

from fuzzytx import events
from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array
from fuzzytx.data.features import Features
from fuzzytx.data.target import Target
from fuzzytx.exceptions import FuzzytxError
from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.messages import format_count
from fuzzytx.preprocessing import targets
from fuzzytx.preprocessing.all_targets import find_unsupported_targets, select_columns_and_sample
from fuzzytx.preprocessing.column_selection import format_exclusion_reasons
from fuzzytx.preprocessing.encoding import Encoding, InputField, encode_features
from fuzzytx.preprocessing.outliers import find_inlier_range
from fuzzytx.preprocessing.training_data import ColumnRoles, TrainingData
from fuzzytx.result import layouts
from fuzzytx.result.charts import BarChart
from fuzzytx.result.result import Result
from fuzzytx.rule_mining.constants import SETTINGS
from fuzzytx.rule_mining.report import MAX_CHARTED_RULES, build_rule_components_table, describe_confirmation
from fuzzytx.rule_mining.rule import match_rules, standardize_outputs
from fuzzytx.rule_mining.rules_model import RulesModel
from fuzzytx.rule_mining.search import SearchConstraints, evaluate_candidates
from fuzzytx.rule_mining.search_data import build_rules_model, scale_target, split_search_rows
from fuzzytx.rule_mining.selection import measure_rules
from fuzzytx.rule_mining.significance import CandidateEvaluation, mark_significant

# Size of the sample. More rows detect smaller effects, but the search runs once per column.
_MAX_SAMPLE_ROWS = 16_000
# Pairs of a target and an input that are searched, which bounds the time. Up to 40 columns, that is all of them.
_MAX_SEARCHED_PAIRS = 1600
# Inputs that are searched for each target, however many targets there are: enough for a few rules of three conditions.
_MIN_SEARCHED_INPUTS = 6
_LEADING_COLUMNS = [
    "rule",
    "target",
    "inputs",
    "label",
    "component",
    "support",
    "confidence",
    "coverage",
    "holdout_mean",
    "overall",
    "rows",
    "mean",
]


class _TargetCandidate(NamedTuple):
    """An evaluated candidate rule, in a form that is comparable across targets."""

    target_name: str
    evaluation: CandidateEvaluation
    input_names: frozenset[str]
    strength: float  # effect × √coverage, with the effect in standard deviations
    match_bits: Array  # packed mask of the sample rows that match the rule


def mine_all_targets(table: pd.DataFrame, roles: ColumnRoles, constraints: SearchConstraints, seed: int) -> Result:
    """Search a sample for rules about each column, test them jointly, and measure the selected ones on all rows."""
    columns = select_columns_and_sample(table, roles, _MAX_SAMPLE_ROWS, seed)
    inputs = columns.build_input_fields(slice(None))
    sample = columns.table.iloc[columns.sample_indices]
    features = encode_features(inputs, columns.table)
    sample_features = features.take_rows(columns.sample_indices)
    skip_reasons = find_unsupported_targets(inputs)
    target_names = [name for name in sample.columns if name not in skip_reasons]
    max_columns = max(_MIN_SEARCHED_INPUTS, _MAX_SEARCHED_PAIRS // max(1, len(target_names)))
    constraints = constraints._replace(is_predictive=False, max_columns=max_columns)

    def search_target(target_name: str) -> list[_TargetCandidate] | None:
        """Return the candidates about one column, or None if it cannot be a target."""
        try:
            with events.suppress_warnings():
                training_data = _build_training_data(target_name, sample, inputs, sample_features)
            groups = None if columns.groups is None else columns.groups[training_data.row_indices]
            return _evaluate_target(dataclasses.replace(training_data, groups=groups), len(sample), constraints, seed)
        except FuzzytxError:
            return None

    candidates: list[_TargetCandidate] = []
    with events.track_progress("Searching each column", len(target_names)) as advance_progress:
        search_results = parallel.iter_in_threads(search_target, target_names)
        for target_name, target_candidates in zip(target_names, search_results, strict=True):
            if target_candidates is None:
                skip_reasons[target_name] = "too few different values or rows"
            else:
                candidates += target_candidates
            advance_progress(1)
    if skip_reasons:
        events.log_warning(f"used in conditions, but given no rules: {format_exclusion_reasons(skip_reasons)}.")

    significance_mask = mark_significant(
        [candidate.evaluation.min_z_score for candidate in candidates],
        [candidate.evaluation.test_weight for candidate in candidates],
    )
    accepted = itertools.compress(candidates, significance_mask)
    selected: list[_TargetCandidate] = []
    models = []
    for candidate in sorted(accepted, key=lambda candidate: -candidate.strength):
        if len(selected) >= constraints.max_rules or _is_redundant(candidate, selected):
            continue
        with events.suppress_warnings():
            training_data = _build_training_data(candidate.target_name, columns.table, inputs, features)
        (rule,) = measure_rules([candidate.evaluation], training_data.features, scale_target(training_data.target))
        if rule.support >= constraints.min_support:
            selected.append(candidate)
            models.append(build_rules_model(training_data, "auto", [rule], context=None))
    summary = {
        "method": "auto",
        "rows": len(table),
        "sample_rows": len(sample),
        "columns": len(target_names),
        "left_out": columns.exclusion_reasons,
        **columns.summarize_entity(),
        "rules": len(selected),
    }
    return _build_report(models, selected, summary)


def _build_training_data(
    target_name: str, table: pd.DataFrame, inputs: list[InputField], features: Features
) -> TrainingData:
    """Return the rows in which `target_name` is not missing, with the other columns as inputs."""
    values, labels = targets.encode_target(table[target_name], "either")
    row_indices = np.flatnonzero(values >= 0 if labels else np.isfinite(values))
    values = values[row_indices]
    targets.check_target_row_count(len(row_indices), target_name)
    targets.check_target_varies(values.astype(float), target_name)
    input_indices = [j for j, field in enumerate(inputs) if field.column != target_name]
    low, high, _ = features.bounds
    input_features = features.select_columns(input_indices)
    if len(row_indices) != len(table):
        input_features = input_features.take_rows(row_indices)
    return TrainingData(
        target_name=target_name,
        features=input_features,
        target=Target.from_values(values, len(labels)),
        encoding=Encoding(tuple(inputs[j] for j in input_indices), low[input_indices], high[input_indices]),
        summary={"rows": len(row_indices)},
        parsing_metadata=ParsingMetadata(),
        labels=labels,
        inlier_range=None if labels else find_inlier_range(values, target_name, is_target=True),
        row_indices=row_indices,
    )


def _evaluate_target(
    training_data: TrainingData, sample_size: int, constraints: SearchConstraints, seed: int
) -> list[_TargetCandidate]:
    """Return the evaluated candidates about one target. `sample_size` includes the rows in which it is missing."""
    features = training_data.features
    split = split_search_rows(training_data, seed)
    evaluations, _, _ = evaluate_candidates(features, scale_target(training_data.target), split, constraints)
    matches = match_rules([evaluation.candidate.conditions for evaluation in evaluations], features.get_block())
    z = standardize_outputs(split.winsorized_target.to_output_matrix())
    inputs = training_data.encoding.inputs
    candidates = []
    for evaluation, is_match in zip(evaluations, matches, strict=True):
        conditions, output_index, sign = evaluation.candidate
        strength = sign * (is_match @ z[output_index]) / np.sqrt(sample_size * max(1, is_match.sum()))
        sample_mask = np.zeros(sample_size, bool)
        sample_mask[training_data.row_indices] = is_match
        input_names = frozenset(inputs[condition.column_index].column for condition in conditions)
        candidates.append(
            _TargetCandidate(
                training_data.target_name, evaluation, input_names, float(strength), np.packbits(sample_mask)
            )
        )
    return candidates


def _is_redundant(candidate: _TargetCandidate, selected: list[_TargetCandidate]) -> bool:
    """Return whether `candidate` repeats a relationship among the `selected` rules.

    It does if any of these holds:
    - A selected rule links its target to one of its inputs, in either direction.
    - Chains of selected rules connect its target to all of its inputs.
    - It matches mostly the same rows as a selected rule whose target is connected to its target.
    """
    target_name = candidate.target_name
    adjacent_names = {name for rule in selected if rule.target_name == target_name for name in rule.input_names}
    adjacent_names |= {rule.target_name for rule in selected if target_name in rule.input_names}
    names_by_rule = [{rule.target_name, *rule.input_names} for rule in selected]
    connected_names = {target_name}
    # No chain is longer than the number of selected rules.
    for _ in selected:
        connected_names |= {name for names in names_by_rule if connected_names & names for name in names}
    if adjacent_names & candidate.input_names or candidate.input_names <= connected_names:
        return True
    match_count = _count_set_bits(candidate.match_bits)
    return any(
        _count_set_bits(candidate.match_bits & rule.match_bits)
        > SETTINGS.max_cross_target_similarity * np.sqrt(match_count * _count_set_bits(rule.match_bits))
        for rule in selected
        if rule.target_name in connected_names
    )


def _count_set_bits(bits: Array) -> int:
    return int(np.bitwise_count(bits).sum())


def _build_report(models: list[RulesModel], selected: list[_TargetCandidate], summary: dict[str, object]) -> Result:
    """Build the result from the one-rule model of each selected candidate."""
    rule_tables = [model.build_rules_table().assign(target=model.target) for model in models]
    table = pd.concat(rule_tables, ignore_index=True) if rule_tables else pd.DataFrame(columns=_LEADING_COLUMNS)
    # The numbered condition columns go last, even if `class` and `lift` first appear in a later rule.
    trailing_columns = sorted(
        table.columns.drop(_LEADING_COLUMNS), key=lambda name: name[-1] if name[-1].isdecimal() else ""
    )
    table = table[[*_LEADING_COLUMNS, *trailing_columns]]
    if rule_tables:
        headline = (
            f"{format_count(len(table), 'rule')} about {format_count(table['target'].nunique(), 'column')}, "
            f"{describe_confirmation(len(table), 'rows')}. "
            f"The strongest: {models[0].format_rule(models[0].rules[0], quote_names=True)}."
        )
    else:
        headline = "No rule about any column was confirmed on held-out rows."
    top_rules = table[:MAX_CHARTED_RULES].itertuples()
    labels = [f"{number}. {rule.target}, by {rule.inputs}" for number, rule in enumerate(top_rules, 1)]
    strengths = np.array([candidate.strength for candidate in selected[:MAX_CHARTED_RULES]])
    chart = BarChart("Strength of each rule", "effect × √coverage", labels, {"": strengths})
    return Result(
        command="rules",
        headline=headline,
        summary=summary,
        tables={"rules": table},
        components=lambda: build_rule_components_table(table),
        charts=lambda: [chart] if rule_tables else [],
        layouts=layouts.RULE_LAYOUTS,
        title="Rules about any column",
    )
