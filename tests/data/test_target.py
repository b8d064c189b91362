"""The significance test of held-out predictions against the baseline."""

import numpy as np
import pytest

from fuzzytx.data.target import Target, is_better_than_baseline
from fuzzytx.losses import TweedieLoss


def test_single_event_is_not_significant():
    """The folds without the event gain from a low prediction, and the fold with it has a baseline of zero."""
    y = (np.arange(500) == 0).astype(float)
    baseline = np.where(np.arange(500) < 100, 0, 1 / 400)[None]
    assert not is_better_than_baseline(Target(y, TweedieLoss(1)), baseline / 2 + 1e-9, baseline, None)


@pytest.mark.parametrize(("copy_count", "expected"), [(1, True), (20, False)])
def test_weak_effect_is_significant_only_on_independent_rows(copy_count, expected):
    rng = np.random.default_rng(0)
    groups = np.arange(2000) // copy_count
    noise, x = np.linalg.qr(rng.normal(size=(groups[-1] + 1, 2)))[0].T * np.sqrt(groups[-1] + 1)
    predictions = 0.1 * x[None, groups]
    target = Target(predictions[0] + noise[groups])
    assert is_better_than_baseline(target, predictions, np.zeros((1, 2000)), groups) == expected


def test_exact_fit_of_tiny_table_is_significant():
    y = np.tile([-1.0, 1.0], 4)
    assert is_better_than_baseline(Target(y), y[None], np.zeros((1, 8)), None)
