"""Differences of the rows to predict from the training data: unseen categories, extreme values and missing values."""

from collections import Counter
from dataclasses import dataclass, field

from fuzzytx.core.arrays import FloatArray
from fuzzytx.events import log_warning
from fuzzytx.messages import format_count, format_list

# Unseen values quoted per column: enough to recognize a misspelling, in a warning of one line.
MAX_UNSEEN_EXAMPLES = 3


@dataclass(frozen=True)
class InputDiagnostics:
    """Row counts by column name. The diagnostics of consecutive batches are combined with `+`.

    Attributes:
        row_count: The number of rows examined.
        unseen_counts: Rows with a category that was not in training.
        unseen_examples: The first such categories.
        missing_counts: Rows with a missing or infinite value.
        columns_missing_in_training: The columns that had missing values in training too.
        anonymized_columns: The columns whose categories with one training row are not stored, and so count as unseen.
        extreme_counts: Rows outside the training range by more than that range's width.
        drift_histograms: One histogram per column, for the `drift` table.
    """

    row_count: int = 0
    unseen_counts: Counter[str] = field(default_factory=Counter)
    unseen_examples: dict[str, list[str]] = field(default_factory=dict)
    missing_counts: Counter[str] = field(default_factory=Counter)
    columns_missing_in_training: frozenset[str] = frozenset()
    anonymized_columns: frozenset[str] = frozenset()
    extreme_counts: Counter[str] = field(default_factory=Counter)
    drift_histograms: tuple[FloatArray, ...] = ()

    def __add__(self, other: InputDiagnostics) -> InputDiagnostics:
        unseen_examples = {}
        for name in self.unseen_examples | other.unseen_examples:
            examples = [*self.unseen_examples.get(name, ()), *other.unseen_examples.get(name, ())]
            unseen_examples[name] = list(dict.fromkeys(examples))[:MAX_UNSEEN_EXAMPLES]
        histogram_pairs = zip(self.drift_histograms, other.drift_histograms, strict=True)
        return InputDiagnostics(
            row_count=self.row_count + other.row_count,
            unseen_counts=self.unseen_counts + other.unseen_counts,
            unseen_examples=unseen_examples,
            missing_counts=self.missing_counts + other.missing_counts,
            columns_missing_in_training=self.columns_missing_in_training,
            anonymized_columns=self.anonymized_columns,
            extreme_counts=self.extreme_counts + other.extreme_counts,
            drift_histograms=tuple(left + right for left, right in histogram_pairs),
        )

    def log_warnings(self) -> None:
        """Warn of each column with unseen categories, extreme values or unexpected missing values."""

        def format_rows(count: int) -> str:
            return f"{format_count(count, 'row')} of {self.row_count:,}"

        for name, count in self.unseen_counts.items():
            examples = format_list(map(repr, self.unseen_examples[name][:MAX_UNSEEN_EXAMPLES]))
            frequency = "saw once or never" if name in self.anonymized_columns else "never saw"
            log_warning(
                f"column {name!r}: {format_rows(count)} with a value that training {frequency}, such as {examples}."
            )
        for name, count in self.extreme_counts.items():
            if count:
                log_warning(f"column {name!r}: {format_rows(count)} far outside the training range.")
        for name, count in self.missing_counts.items():
            if name not in self.columns_missing_in_training:
                log_warning(f"column {name!r}: blank in {format_rows(count)}, and in none in training.")
            elif count == self.row_count > 1:
                log_warning(f"column {name!r}: blank in all {count:,} rows.")
