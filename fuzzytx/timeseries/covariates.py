"""Containers for the exogenous features of a panel: calendar features and the user's known-future covariates."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from fuzzytx.core.arrays import Array, FloatArray, IntArray

CALENDAR_GROUP = "calendar"
"""The group of the features that derive from the timestamp alone, such as the weekday."""
EXTRAPOLATION_MARGIN = 0.25
"""A linear response continues this fraction of a covariate's range beyond its history, and `status` flags any value
further out. Less would flag ordinary drift."""
BASELINE_STEPS = 60
"""A numeric covariate's baseline is the median of this many last steps. More are steadier, but lag a changed price."""


@dataclass(frozen=True)
class ExogenousColumn:
    """The metadata of one exogenous feature.

    Attributes:
        group: The name under which reports show the feature.
        category_count: The number of category codes, or 0 for a numeric feature.
        baseline_code: For an event feature, the code that means no event; otherwise None.
    """

    group: str
    category_count: int = 0
    baseline_code: int | None = None


class EventTerm(NamedTuple):
    """A holiday or an event that has its own effect.

    Attributes:
        group: The name under which reports show it.
        name: The name of the holiday or event.
        is_observed: Whether the term is the days off in lieu of that holiday.
    """

    group: str
    name: str
    is_observed: bool


@dataclass(frozen=True, eq=False)
class EventCoverage:
    """The holidays and events within each of some steps. Steps that span the same days share one pattern.

    Attributes:
        terms: The terms of the calendar.
        term_indices: The terms in each pattern, shape (slot_count, pattern_count); -1 in an unused slot.
        fractions: Of the same shape: the term's days in the step, divided by the most that one step can have.
        weekdays: The weekday of each pattern, from 0 for Monday; -1 if a step is longer than a day.
        pattern_indices: The pattern of each step, in any shape.
    """

    terms: tuple[EventTerm, ...]
    term_indices: IntArray
    fractions: FloatArray
    weekdays: IntArray
    pattern_indices: IntArray

    def select_steps(self, index: Array) -> EventCoverage:
        """Return the coverage of the steps that `index`, a mask or an integer array, selects."""
        return replace(self, pattern_indices=self.pattern_indices[index])


@dataclass(frozen=True, eq=False)
class ExogenousFeatures:
    """The exogenous features over the history of a panel.

    Attributes:
        columns: The metadata of the rows of `calendar_values`, followed by that of the rows of `covariate_values`.
        calendar_values: Shape (calendar features, steps), on one time axis that all the series share.
        covariate_values: Shape (covariates, len(panel.values)), aligned with the panel's values.
        event_coverage: The holidays and events, on the time axis of `calendar_values`.
        steps_per_year: 0 if the times are not dates.
        steps_per_day: 1 if a step is a day or longer.
    """

    columns: tuple[ExogenousColumn, ...]
    calendar_values: Array
    covariate_values: Array
    event_coverage: EventCoverage
    steps_per_year: float = 0
    steps_per_day: float = 1


class FutureFeatures(NamedTuple):
    """The features of the steps to forecast.

    Attributes:
        seasons: The calendar season of each step.
        exogenous_values: The values of `ExogenousFeatures.columns`, with the features along the first axis.
        event_coverage: The holidays and events within each step. It is set whenever `exogenous_values` is.
    """

    seasons: IntArray | None = None
    exogenous_values: Array | None = None
    event_coverage: EventCoverage | None = None

    def select_steps(self, mask: Array) -> FutureFeatures:
        """Return the exogenous features of the steps where `mask` is True, flattened."""
        if self.exogenous_values is None or self.event_coverage is None:
            return FutureFeatures()
        return FutureFeatures(None, self.exogenous_values[:, mask], self.event_coverage.select_steps(mask))


NO_FUTURE_FEATURES = FutureFeatures()
