"""`Result`, which every command returns, and the display settings of its tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from fuzzytx.models.base import Model
from fuzzytx.result.charts import Chart
from fuzzytx.result.glossary import GlossaryEntry


@dataclass(frozen=True)
class TableLayout:
    """How a report displays one table. Columns are identified by name.

    Attributes:
        row_limit: How many rows the terminal shows: all of them, the default number, or fewer.
        show_tail: Whether a truncated table shows its last rows instead of its first.
        is_primary: Whether the table is the command's main answer, and is shown above the charts.
        bar_column: A column that is drawn as bars, if the width allows.
        text_column: A column of long text, which gets up to half of the terminal's width.
        high_priority_columns: Columns that are allocated width before the others, in this order.
        low_priority_columns: Columns that are allocated width after the others.
        hidden_columns: Columns that the terminal and page reports omit, because they would mislead there.
        private_columns: Columns that are only passed through, and may hold personal data. Report pages omit them.
        display_names: The heading of a column in the terminal and on pages, where its name would be ambiguous.
        default_values: A value per column. The column needs no width while every row has that value.
        mixed_unit_columns: Columns whose rows have different units, and so no common number of decimals.
        percent_columns: Columns of proportions, shown in percent.
        title: The heading in a report file. Default: the table's name.
        note: A caption in a report file, on how to read the table.
        is_in_papers_section: Whether the table is shown at the end, with the papers' measures.
    """

    row_limit: Literal["all", "default", "few"] = "default"
    show_tail: bool = False
    is_primary: bool = False
    bar_column: str | None = None
    text_column: str | None = None
    high_priority_columns: tuple[str, ...] = ()
    low_priority_columns: tuple[str, ...] = ()
    hidden_columns: tuple[str, ...] = ()
    private_columns: tuple[str, ...] = ()
    display_names: Mapping[str, str] = field(default_factory=dict)
    default_values: Mapping[str, str] = field(default_factory=dict)
    mixed_unit_columns: tuple[str, ...] = ()
    percent_columns: tuple[str, ...] = ()
    title: str = ""
    note: str = ""
    is_in_papers_section: bool = False


@dataclass
class Result:
    """The output of a command: a headline, a summary and named tables.

    `components`, `charts`, `scores`, `features` and `geojson` are functions, because they are slow and seldom needed.

    Attributes:
        command: The name of the command.
        headline: The answer in one sentence.
        summary: Metrics and run metadata, by key.
        tables: The tables by name. The first is the main table.
        model: The fitted model, if there is one.
        ok: False if the answer is negative, where the command line exits with status 3.
        hint: What to try if `ok` is False.
        components: Returns the table of the model's components.
        charts: Returns the chart specifications.
        scores: Returns each row with its out-of-fold prediction.
        features: Returns each row's key and cutoff with its aggregates of the related tables.
        geojson: Returns the zones as GeoJSON text.
        stream: Yields the main table in batches, if it is not held in memory.
        layouts: The display settings of each table, by table name.
        headline_keys: The keys of `summary` that `headline` already states.
        title: The title of a report file.
        source_paths: The paths that were read.
        glossary: Entries for the keys of `summary` that have a different meaning in this result.
        results_heading: The heading of the summary's section "results", if it is not about a model's accuracy.
        must_finish_stream: Whether `ok` is final only at the end of `stream`, which must then be consumed even if its
            reader stops early.
        is_model_empty: Whether `model` learned nothing, and so must not overwrite an existing model file.
        html_renderer: Renders the result in a notebook. The public functions set it, because `reporting` is a layer
            above this package.
    """

    command: str
    headline: str
    summary: dict[str, Any]
    tables: dict[str, pd.DataFrame] = field(repr=False)
    model: Model | None = field(default=None, repr=False)
    ok: bool = True
    hint: str | None = None
    components: Callable[[], pd.DataFrame] | None = field(default=None, repr=False)
    charts: Callable[[], list[Chart]] = field(default=list, repr=False)
    scores: Callable[[], pd.DataFrame] | None = field(default=None, repr=False)
    features: Callable[[], pd.DataFrame] | None = field(default=None, repr=False)
    geojson: Callable[[], str] | None = field(default=None, repr=False)
    stream: Callable[[], Iterator[Any]] | None = field(default=None, repr=False)
    layouts: dict[str, TableLayout] = field(default_factory=dict, repr=False)
    headline_keys: tuple[str, ...] = field(default=("reason", "target", "found"), repr=False)
    title: str = field(default="", repr=False)
    source_paths: Sequence[str] = field(default=(), repr=False)
    glossary: Mapping[str, GlossaryEntry] = field(default_factory=dict, repr=False)
    results_heading: str = field(default="", repr=False)
    must_finish_stream: bool = False
    is_model_empty: bool = False
    html_renderer: Callable[[Result], str] | None = field(default=None, repr=False)

    def _repr_html_(self) -> str | None:
        return self.html_renderer(self) if self.html_renderer else None

    @property
    def table(self) -> pd.DataFrame:
        """The main table; only its first rows if `stream` yields it in batches."""
        return next(iter(self.tables.values()))

    def get_layout(self, table_name: str) -> TableLayout:
        """Return the layout of the table `table_name`, or the default layout."""
        return self.layouts.get(table_name, TableLayout())

    def count_rows(self, table_name: str) -> int:
        """Return the row count of the table `table_name`, including the rows that were only streamed."""
        table = self.tables[table_name]
        return self.summary["rows"] if self.stream and table is self.table else len(table)

    def iter_batches(self) -> Iterator[Any]:
        """Yield the entire main table, as DataFrames or Arrow tables."""
        return self.stream() if self.stream else iter([self.table])

    def finish_stream(self) -> Result:
        """Consume `stream` if it has not yet filled `summary`, and return this result."""
        if not self.summary:
            for _ in self.iter_batches():
                pass
        return self
