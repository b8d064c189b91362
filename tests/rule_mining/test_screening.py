import numpy as np
import pytest

from fuzzytx.rule_mining.rule import standardize_outputs
from fuzzytx.rule_mining.screening import select_associated_columns


@pytest.mark.parametrize("signal", ["u_shape", "missing", "rare_one", "rare_zero", "category"])
def test_associated_column_is_selected_among_high_cardinality_noise(rng, signal):
    category_counts = np.repeat([0, 60], 30)
    x = np.vstack([rng.lognormal(size=(30, 600)), rng.integers(60, size=(30, 600))])
    is_match = rng.random(600) < 0.05
    match signal:
        case "u_shape":
            is_match = np.abs(np.log(x[7])) > 1.5
        case "missing":
            x[7, is_match] = np.nan
        case "rare_one":
            x[7] = is_match
        case "rare_zero":
            x[7] = ~is_match
        case "category":
            category_counts[7] = 3
            x[7] = np.where(is_match, 1, rng.choice([0, 2], 600))
    z = standardize_outputs(1.5 * is_match + rng.normal(size=(1, 600)))
    assert select_associated_columns(x, z, category_counts, 1).tolist() == [7]
