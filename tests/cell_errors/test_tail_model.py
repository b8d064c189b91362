import numpy as np
import pytest
from scipy import stats

from fuzzytx.cell_errors.tail_model import TailModel


@pytest.mark.parametrize("distribution", [stats.norm(), stats.t(3), stats.lognorm(1), stats.pareto(2)])
def test_extrapolated_p_value_is_not_too_small(distribution):
    model = TailModel.from_sample(distribution.rvs(5000, random_state=0))
    assert np.exp(model.compute_log_p(distribution.isf([1e-6]))) > 1e-6 / 2


def test_separated_errors_do_not_lengthen_tail():
    sample = np.random.default_rng(0).normal(size=2000)
    sample[:40] += 20
    assert np.exp(TailModel.from_sample(sample).compute_log_p(np.array([18.0]))) < 1e-8
