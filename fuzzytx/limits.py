"""The sizes past which a job is refused before anything is allocated. docs/limits.md lists them."""

import math
from typing import NamedTuple

from fuzzytx.exceptions import FuzzytxError
from fuzzytx.messages import expand_option_names

_MAX_EXACT_COUNT = 10**15  # A larger count, such as the cells of a grid on 50 inputs, is shown as a power of ten.


class Limit(NamedTuple):
    """The `maximum` count of the things in `description`. The `hint` is a template for `expand_option_names`."""

    maximum: int
    description: str
    hint: str

    def check(self, count: int, prefix: str = "") -> None:
        """Raise `FuzzytxError` if `count` exceeds the limit. `prefix` starts the message."""
        if count > self.maximum:
            count_text = f"{count:,}" if count < _MAX_EXACT_COUNT else f"about 1e{int(math.log10(count))}"
            raise FuzzytxError(
                f"{prefix}{count_text} {self.description}; the limit is {self.maximum:,}.",
                expand_option_names(self.hint),
            )


COLUMNS = Limit(20_000, "columns", "check {sep}; a table needs one row per record and one column per field.")
CELLS = Limit(
    20_000_000, "cells in one grid", "use fewer inputs or nodes, or the default method, which needs no full grid."
)
CORNERS = Limit(65_536, "cells touched by each row", "use fewer inputs, or the default method.")
CATEGORIES = Limit(200_000, "categories", "exclude the column with {ignore}.")
TEXT_BYTES = Limit(
    500_000_000,
    "bytes of distinct text in one column",
    "exclude the column with {ignore}, or use `mfad` with {method=boosted}.",
)
CLASSES = Limit(200, "classes", "merge rare classes, or use `dependency` if the target is a number.")
FOLD_CELLS = Limit(
    2_000_000_000,
    "cells in all the folds (rows × inputs × folds)",
    "lower {folds}, or use `mfad` with {method=boosted}.",
)
CHECKED_COLUMNS = Limit(500, "columns to check against each other", "choose columns with {inputs} or {ignore}.")
HORIZON = Limit(100_000, "steps ahead", "forecast fewer steps, or longer ones with {step}.")
# These two keep the peak memory of `forecast` under 8 GB, apart from its input and its fit.
FORECASTS = Limit(
    15_000_000,
    "forecasts (series × steps)",
    "forecast fewer series or steps in one run; totals and each origin of {backtest} count too.",
)
FORECAST_CELLS = Limit(
    200_000_000,
    "cells in the forecasts (series × steps × columns)",
    "forecast fewer series or steps in one run, give fewer values of {level}, or omit {explain}.",
)
STEPS = Limit(200_000_000, "steps, gaps included", "look for a mistyped date, or use a longer {step}.")
PERIOD = Limit(100_000, "steps in a period", "use a longer {step}.")
AGGREGATE_CELLS = Limit(
    1_000_000_000,
    "cells in the aggregates of one related table (main rows × aggregates)",
    "use fewer main rows in one run, or exclude related columns with {ignore}.",
)
RELATED_PAIRS = Limit(
    5_000_000_000,
    "pairs of a related row and a cutoff of its entity",
    "use fewer cutoffs for each entity, for example by rounding them to the day or the month.",
)
