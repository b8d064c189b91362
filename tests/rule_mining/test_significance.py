import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import fuzzytx
from fuzzytx.rule_mining import search
from fuzzytx.rule_mining.conditions import make_category_condition
from fuzzytx.rule_mining.constants import SETTINGS
from fuzzytx.rule_mining.significance import (
    CandidateEvaluation,
    CandidateRule,
    compute_fdr_threshold,
    compute_test_weights,
    mark_significant,
    score_candidates,
)


def score_rule(x, y, sign=1, groups=None):
    """Evaluate the rule that every 0/1 column of `x` is 1."""
    conditions = tuple(make_category_condition(column_index, 1) for column_index in range(len(x)))
    return score_candidates([CandidateRule(conditions, 0, sign)], np.array(x, float), np.array([y], float), groups)[0]


def to_z_scores(error_rate_fractions):
    return norm.isf(SETTINGS.familywise_error_rate * np.array(error_rate_fractions))


@pytest.mark.parametrize(
    ("error_rate_fractions", "weights", "expected"),
    [
        ([0.9, 0.3, 0.45], None, [True, True, True]),
        ([0.4, 0.4, 0.4], None, [False, False, False]),
        ([0.001, 0.6, 10], None, [True, False, False]),
        ([0.7, 0.7, 10], [8, 1, 1], [True, False, False]),
        ([], None, []),
    ],
    ids=["step_down", "stops_at_first_failure", "familywise", "weighted", "empty"],
)
def test_holm_procedure(error_rate_fractions, weights, expected):
    assert mark_significant(to_z_scores(error_rate_fractions), weights).tolist() == expected


def test_test_weights_fall_with_rank_and_average_one():
    weights = compute_test_weights(40)
    assert weights.mean() == pytest.approx(1)
    assert (np.diff(weights) < 0).all()


def test_z_score_of_constant_subgroup_uses_overall_variance():
    is_match = np.arange(400) < 20
    y = np.arange(400) % 5 == 4
    y[is_match] = False
    expected = y.mean() / y.std() * math.sqrt(20 / (1 - 20 / 400))
    assert score_rule([is_match], y, sign=-1).z_score == pytest.approx(expected)


def test_noise_condition_limits_test_statistic(rng):
    x = rng.random((2, 2000)) < 0.5
    evaluation = score_rule(x, 3 * x[0] + rng.normal(size=2000))
    assert evaluation.z_score > 15
    assert evaluation.min_z_score < 2


def test_design_effect_applies_to_group_level_conditions_only(rng):
    groups = np.arange(100).repeat(16)
    group_flag = (groups % 2).astype(bool)
    row_flag = np.arange(1600) % 2 == 1
    group_y = (rng.normal(size=100) + np.arange(100) % 2)[groups]
    assert score_rule([group_flag], group_y, groups=groups).z_score == pytest.approx(
        score_rule([group_flag], group_y).z_score / 4
    )
    row_y = group_y + row_flag
    assert score_rule([row_flag], row_y, groups=groups).z_score == pytest.approx(score_rule([row_flag], row_y).z_score)


def test_design_effect_applies_to_improvement_on_subrules(rng):
    groups = np.arange(200).repeat(9)
    x = rng.random((2, 200)) < 0.5
    y = 2 * x.all(axis=0) + rng.normal(size=200)
    assert score_rule(x[:, groups], y[groups], groups=groups).improvement_z_score == pytest.approx(
        score_rule(x, y).improvement_z_score
    )


def test_effect_within_few_large_groups_is_found(rng):
    stores = np.arange(20).repeat(150)
    table = pd.DataFrame({"store": stores, "promotion": rng.integers(2, size=3000), "noise": rng.random(3000)})
    table["sales"] = rng.normal(size=20)[stores] + 0.6 * table["promotion"] + rng.normal(size=3000)
    assert set(fuzzytx.rules(table, "sales", group="store").table["inputs"]) == {"promotion"}


@pytest.mark.parametrize(
    ("base_rate", "rate", "is_reported"),
    [(0.5, 0.53, False), (0.5, 0.65, True), (0.01, 0.022, True)],
    ids=["negligible", "substantial", "rare_class"],
)
def test_significant_but_negligible_effect_gives_no_rule(rng, base_rate, rate, is_reported):
    table = pd.DataFrame({"flag": rng.integers(2, size=80_000), "noise": rng.random(80_000)})
    table["y"] = rng.random(80_000) < np.where(table["flag"], rate, base_rate)
    assert fuzzytx.rules(table, "y", max_order=1).table.empty != is_reported


def test_fdr_threshold_is_step_up():
    z_scores = norm.isf(SETTINGS.false_discovery_rate * np.array([0.7, 5, 0.4, 0.6]))
    assert compute_fdr_threshold(z_scores) == z_scores[0]
    assert compute_fdr_threshold(z_scores[1:3]) == z_scores[2]
    assert compute_fdr_threshold(z_scores[:2]) == math.inf


def test_improvement_threshold_rises_with_number_of_conjunctions():
    def make_evaluation(column_index, improvement_z_score):
        conditions = make_category_condition(0, 1), make_category_condition(column_index, 1)
        return CandidateEvaluation(CandidateRule(conditions, 0, 1), 10, improvement_z_score)

    marginal = make_evaluation(1, 2.6)
    assert search._filter_significant([marginal])
    assert not search._filter_significant([marginal, *(make_evaluation(index, 0) for index in range(2, 12))])


@pytest.mark.parametrize(("group_count", "is_significant"), [(2, False), (6, True)])
def test_rule_needs_several_groups_of_rare_class(group_count, is_significant):
    groups = np.arange(100).repeat(10)
    is_match = groups < group_count
    assert (score_rule([is_match], groups < 6, groups=groups).z_score > 4) == is_significant
