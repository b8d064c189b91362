import numpy as np
import pytest

from fuzzytx.exceptions import UsageError
from fuzzytx.timeseries.frequency import DAY, MINUTE, SECOND, Frequency
from fuzzytx.timeseries.frequency_inference import infer_frequency, parse_frequency


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ("30s", Frequency("time", 30 * SECOND)),
        ("15 mins", Frequency("time", 15 * MINUTE)),
        ("Days", Frequency("time", DAY)),
        ("2mo", Frequency("month", 2)),
        ("q", Frequency("month", 3)),
    ],
)
def test_parses_unit_prefixes_and_plurals(step, expected):
    assert parse_frequency(step, is_datetime=True) == expected


@pytest.mark.parametrize("step", ["m", "ms", "MS", "500ms"])
def test_ambiguous_unit_raises(step):
    with pytest.raises(UsageError, match=f"got '{step}'"):
        parse_frequency(step, is_datetime=True)


@pytest.mark.parametrize(("unit", "is_datetime"), [(1, False), (60 * MINUTE, True)], ids=["numbers", "hours"])
def test_sparse_times_have_step_of_their_common_divisor(unit, is_datetime):
    times = unit * np.cumsum(np.tile([1, 2, 3, 3, 3, 4, 5, 7], 10))
    assert infer_frequency(times[:-1], times[1:], is_datetime).step == unit
