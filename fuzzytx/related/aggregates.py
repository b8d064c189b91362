"""What a model stores of a related table: its columns, and the aggregates of them.

An aggregate is a formula of one or two measures, and a measure is one reduction of the rows before a cutoff. The
accumulator and the SQL each compute the measures, and share the formulas.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from fuzzytx.io.parsing.metadata import ParsingMetadata
from fuzzytx.io.parsing.statistics import ColumnType

type Reduction = Literal["count", "sum", "min", "max", "last_sum", "last_count", "distinct", "levels", "decayed_sum"]
type Statistic = Literal[
    "count", "recency", "tenure", "active", "rate", "overdue", "sum", "mean", "min", "max", "last", "distinct", "share",
    "levels", "decayed_sum",
]  # fmt: skip

TICKS_PER_DAY = 86_400e6
"""Dates are held as whole microseconds in float64, which is exact for about 285 years around 1970."""

WEIGHT_SCALE = 1e9
"""The `RelatedColumn.scale` of a decayed count, whose terms are between 0 and 1."""


class Measure(NamedTuple):
    """A reduction of the related rows before one cutoff.

    Attributes:
        reduction: `last_sum` and `last_count` cover only the latest rows that have a value. `levels` counts each level.
        column: The column whose filled cells are reduced. If it is empty, `min` and `max` are of the rows' ages, and
            `distinct` counts their days.
        window: The greatest age of a row, in days or in the unit of a numeric time. None means any age.
        level: For `count`, the only level of `column` to count.
    """

    reduction: Reduction
    column: str = ""
    window: float | None = None
    level: str | None = None


class Formula(NamedTuple):
    """The product of the `factors`, divided by `divisor` if there is one. A divisor of 0 gives a missing value."""

    factors: tuple[Measure, ...]
    divisor: Measure | None = None

    @property
    def measures(self) -> tuple[Measure, ...]:
        """Every measure that the formula reads."""
        return self.factors if self.divisor is None else (*self.factors, self.divisor)


@dataclass(frozen=True)
class Aggregate:
    """One input that is computed from a related table.

    Attributes:
        statistic: What is computed. `wording` defines each.
        column: The related column, or "" for a statistic of the rows and their times.
        window: As in `Measure`.
        level: The level that `count` or `share` is about.
        name: The input's name, such as `orders.amount_sum_90d`.
    """

    statistic: Statistic
    column: str = ""
    window: float | None = None
    level: str | None = None
    name: str = ""

    @property
    def formula(self) -> Formula:
        """How the aggregate follows from measures."""
        recency, tenure = Measure("min"), Measure("max")
        active = Measure("distinct", window=self.window)
        total = Measure("sum", self.column, self.window)
        match self.statistic:
            case "recency":
                return Formula((recency,))
            case "tenure":
                return Formula((tenure,))
            case "active":
                return Formula((active,))
            case "rate":
                return Formula((active,), tenure)
            case "overdue":
                return Formula((active, recency), tenure)
            case "mean":
                return Formula((total,), Measure("count", self.column, self.window))
            case "last":
                return Formula((Measure("last_sum", self.column),), Measure("last_count", self.column))
            case "share":
                return Formula((Measure("count", self.column, level=self.level),), Measure("count"))
            case reduction:
                return Formula((Measure(reduction, self.column, self.window, self.level),))


@dataclass(frozen=True)
class RelatedColumn:
    """A column of a related table that aggregates read.

    Attributes:
        name: The column's name.
        kind: A `date` is aggregated as its distance from the event time, and is missing from the cutoff on.
        scale: A power of ten. Values are multiplied by it and rounded before they are summed. The sums are then exact,
            and so equal in any order of the rows and in any database.
        levels: The levels of a label that are counted, the commonest first.
    """

    name: str
    kind: Literal["number", "date", "label"]
    scale: float = 1.0
    levels: tuple[str, ...] = ()


@dataclass(frozen=True)
class EventTime:
    """The time column of a related table.

    Attributes:
        column: Its name.
        is_date: Whether it holds dates, and not numbers.
        timezone: The zone whose wall clock the times with a UTC offset are compared on, if there were any.
    """

    column: str
    is_date: bool
    timezone: str | None = None

    @property
    def ticks_per_unit(self) -> float:
        """The divisor from a difference of times to an age."""
        return TICKS_PER_DAY if self.is_date else 1.0


@dataclass(frozen=True)
class RelatedTable:
    """A related table, and the aggregates of it.

    Attributes:
        name: The table's name.
        key: Its key column.
        time: Its event time, or None if every row counts.
        columns: The other columns that the aggregates read.
        aggregates: The aggregates.
        parsing_metadata: How the table was written in training.
        coverage: The share of the entities of training that had a row before their cutoff.
        median_recency: The median age of an entity's last row in training. A reason calls a greater one an absence.
    """

    name: str
    key: str
    time: EventTime | None
    columns: tuple[RelatedColumn, ...]
    aggregates: tuple[Aggregate, ...]
    parsing_metadata: ParsingMetadata
    coverage: float
    median_recency: float = 0.0

    @property
    def measures(self) -> list[Measure]:
        """The distinct measures that the aggregates read."""
        return list(dict.fromkeys(measure for entry in self.aggregates for measure in entry.formula.measures))

    @property
    def column_types(self) -> dict[str, ColumnType]:
        """The type that each of `columns` is parsed as."""
        date_type: ColumnType = "date" if self.time and self.time.is_date else "number"
        types_by_kind: dict[str, ColumnType] = {"label": "typed", "number": "number", "date": date_type}
        return {column.name: types_by_kind[column.kind] for column in self.columns}

    def get_column(self, name: str) -> RelatedColumn:
        """Return the column called `name`."""
        return next(column for column in self.columns if column.name == name)

    def select_aggregates(self, names: Collection[str]) -> RelatedTable:
        """Return the table with only the aggregates in `names`, and only the columns and levels that they read."""
        aggregates = tuple(entry for entry in self.aggregates if entry.name in names)

        def select_levels(column: RelatedColumn) -> RelatedColumn:
            readers = [entry for entry in aggregates if entry.column == column.name]
            if any(entry.statistic == "levels" for entry in readers):
                return column
            # The first few decide whether the label is a boolean, whose other spellings then match.
            counts = [max(3, column.levels.index(entry.level) + 1) for entry in readers if entry.level is not None]
            return replace(column, levels=column.levels[: max(counts, default=0)])

        read_names = {entry.column for entry in aggregates}
        return replace(
            self,
            aggregates=aggregates,
            columns=tuple(select_levels(column) for column in self.columns if column.name in read_names),
            parsing_metadata=self.parsing_metadata.without_cell_values(
                self.parsing_metadata.percentage_maxima.keys() - read_names
            ),
        )
