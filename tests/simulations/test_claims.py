import dataclasses

import numpy as np
import pytest

from benchmarks.simulations.claims import Claim, load_claims


@pytest.mark.parametrize("claim", load_claims(), ids=lambda claim: claim.name)
def test_claim_holds_on_few_seeds(claim):
    measurements = claim.measure(range(claim.test_seed_count))
    assert claim.is_consistent_with(measurements), measurements


def test_rate_fails_only_when_significantly_outside_bounds():
    false_alarms = Claim("false_alarms", "", lambda rng: False, maximum=0.05)
    assert false_alarms.is_consistent_with(np.array([1, 1, 0, 0, 0, 0]))
    assert not false_alarms.is_consistent_with(np.array([1, 1, 1, 0, 0, 0]))
    power = dataclasses.replace(false_alarms, minimum=0.9, maximum=1)
    assert power.is_consistent_with(np.array([1, 1, 1, 1, 0, 0]))
    assert not power.is_consistent_with(np.array([1, 1, 1, 0, 0, 0]))
