"""The options that control how a table model is fitted and scored."""

from dataclasses import dataclass

from fuzzytx.core.partition import Basis
from fuzzytx.io.atomic import StrPath
from fuzzytx.model_selection.folds import DEFAULT_FOLD_COUNT, ValidationOptions
from fuzzytx.options.option import NodeCounts, to_node_counts


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The validated options of the same names, which options/table_commands.py declares."""

    method: str = "auto"
    seed: int = 0
    folds: int | None = None
    max_terms: int | None = None
    max_order: int | None = None
    nodes: NodeCounts = None
    basis: Basis | None = None
    degree: int | None = None
    alpha: float | None = None
    beta: float | None = None
    min_score: float | None = None
    min_auc: float | None = None
    scores: StrPath | bool | None = None

    @property
    def node_counts(self) -> list[int] | None:
        """`nodes` as a list."""
        return to_node_counts(self.nodes)

    @property
    def validation(self) -> ValidationOptions:
        """The folds to make. `scores` needs a prediction for every row, so even a large table then gets folds."""
        return ValidationOptions(self.folds or (DEFAULT_FOLD_COUNT if self.scores else None), self.seed)
