"""The updatable model of `mfad`'s `exact` method: a grid that stores its sums and a fingerprint of each file."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from fuzzytx.core import Sums
from fuzzytx.grid.overlap import FileSketch
from fuzzytx.tabular.table_model import TableModel

# Row hashes over all the files: trades the size of the model file against the smallest detectable overlap.
_TOTAL_SKETCH_SIZE = 1 << 17
# Row hashes per file: the minimum keeps a sketch usable among many files, and the maximum keeps a model of few small.
_MIN_SKETCH_SIZE, _MAX_SKETCH_SIZE = 1 << 7, 1 << 14


@dataclass(frozen=True, eq=False)
class FileFingerprint:
    """The identity of a file that was added to a model. It stores hashes, and neither the path nor any row.

    Attributes:
        stat_hash: A hash of the path, size and modification time. Empty for standard input or a pipe.
        prefix_hash: A hash of the path and the first lines. Empty likewise.
        row_count: The number of rows added; 0 if the file was skipped as a duplicate.
        row_digest: An order-independent hash of the rows.
        sketch: A sample of the row hashes. None in a model of format 1.
        time_spans: The minimum and the maximum of each time column. Empty in a model of format 1.
    """

    stat_hash: str
    prefix_hash: str
    row_count: int
    row_digest: int
    sketch: FileSketch | None = None
    time_spans: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)

    def is_disjoint_in_time(self, other: FileFingerprint) -> bool:
        """Return whether the two files' time spans prove that they share no row.

        One column must be disjoint, and every other must be disjoint or constant in this file. If a varying column
        overlaps, the disjoint one may only record when the file was exported.
        """
        has_disjoint_column = False
        for name, (start, end) in self.time_spans.items():
            if name not in other.time_spans:
                continue
            other_start, other_end = other.time_spans[name]
            if end < other_start or other_end < start:
                has_disjoint_column = True
            elif start != end:
                return False
        return has_disjoint_column


@dataclass(frozen=True, eq=False)
class IncrementalState:
    """Everything that an update needs to know about the rows added so far."""

    sums: Sums
    fingerprints: tuple[FileFingerprint, ...]
    row_count: int
    target_range: tuple[float, float]

    @property
    def target_mean(self) -> float:
        """The mean target, which the sums preserve because each row's memberships add up to 1."""
        return float(self.sums.moments[0].sum() / self.sums.mass.sum())


@dataclass(frozen=True, eq=False)
class IncrementalModel(TableModel):
    """A table model to which new files can be added."""

    incremental_state: IncrementalState


def compute_sketch_size(file_count: int) -> int:
    """Return the number of row hashes to store per file in a model of `file_count` files."""
    return min(_MAX_SKETCH_SIZE, max(_MIN_SKETCH_SIZE, _TOTAL_SKETCH_SIZE // max(1, file_count)))


def shrink_sketches(fingerprints: Sequence[FileFingerprint]) -> tuple[FileFingerprint, ...]:
    """Return `fingerprints` with each sketch downsampled to the size that their number allows."""
    sketch_size = compute_sketch_size(len(fingerprints))

    def shrink_sketch(fingerprint: FileFingerprint) -> FileFingerprint:
        max_fraction = sketch_size / max(1, fingerprint.row_count)
        return dataclasses.replace(fingerprint, sketch=fingerprint.sketch and fingerprint.sketch.shrink(max_fraction))

    return tuple(map(shrink_sketch, fingerprints))
