import numpy as np
import pandas as pd

import fuzzytx


def test_grid_rules_match_survey_formulas(rng):
    x = np.column_stack([rng.integers(5, size=200), rng.random(200)])
    y = x[:, 0] * x[:, 1] + rng.normal(size=200)
    distances = np.abs(((x - x.min(axis=0)) / np.ptp(x, axis=0) * 2)[..., None] - np.arange(3))
    axis_memberships = np.where(distances < 1, (1 + np.cos(np.pi * distances)) / 2, 0)
    memberships = np.einsum("ri,rj->ijr", axis_memberships[:, 0], axis_memberships[:, 1]).reshape(9, -1)
    components = memberships @ y / memberships.sum(axis=1)
    fit_sum_squares = (np.square(components @ memberships - components[:, None]) * memberships).sum(axis=1)
    target_sum_squares = (np.square(y - components[:, None]) * memberships).sum(axis=1)
    supports = (memberships > 0).mean(axis=1)
    expected = pd.DataFrame(
        {"component": components, "support": supports, "confidence": np.sqrt(fit_sum_squares / target_sum_squares)}
    )
    expected = expected[supports >= 0.2].sort_values("component", ignore_index=True)
    result = fuzzytx.rules(pd.DataFrame(x).assign(y=y), "y", method="grid", min_support=0.2, context=[-9, -8, -7])
    pd.testing.assert_frame_equal(result.table[list(expected)].sort_values("component", ignore_index=True), expected)
    assert 0 < len(expected) < 9
    assert set(result.table["label"]) == {"extremely big"}
    np.testing.assert_allclose(
        result.model.predict(pd.DataFrame(x))["fit"], memberships[supports >= 0.2].max(axis=0), atol=1e-9
    )


def test_empty_cells_are_counted_in_notice(caplog):
    x = np.linspace(0, 1, 101)
    result = fuzzytx.rules(pd.DataFrame({"a": x, "b": x**1.001, "y": x}), "y", method="grid")
    assert result.summary["empty_cells"] == 2
    assert "not dense" in caplog.text
