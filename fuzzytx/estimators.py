"""The default table method as scikit-learn estimators. They run the same pipeline as `dependency` and `classify`."""

import dataclasses
import datetime
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from fuzzytx.api.decorator import render_notebook_html
from fuzzytx.core import parallel
from fuzzytx.core.arrays import Array, FloatArray
from fuzzytx.io import frames, names
from fuzzytx.io.arrow_stream import import_arrow_stream
from fuzzytx.io.parsing.scalars import to_json_value
from fuzzytx.messages import format_install_hint
from fuzzytx.models.base import PredictOptions
from fuzzytx.options.command import Command, build_from_options
from fuzzytx.options.table_commands import CLASSIFY, DEPENDENCY
from fuzzytx.preprocessing.categories import Label
from fuzzytx.preprocessing.ordinal_scale import OrdinalScale
from fuzzytx.preprocessing.scale_detection import find_scale
from fuzzytx.preprocessing.targets import encode_target
from fuzzytx.preprocessing.training_data import ColumnRoles, build_training_data
from fuzzytx.preprocessing.training_target import build_training_target, encode_scale_target, is_ranked_target
from fuzzytx.tabular.fit_options import FitOptions
from fuzzytx.tabular.pipeline import enable_feature_learning, train_model
from fuzzytx.tabular.table_model import TableModel

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_array, check_consistent_length, check_random_state, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(f"fuzzytx.estimators needs scikit-learn; {format_install_hint('sklearn')}") from error

type ColumnSelector = Sequence[str | int] | Array | str | int | None
"""One column or several: by name, by index, or as a boolean mask."""
type LevelsByColumn = Mapping[str | int, Sequence[Any]] | None
"""The ordered levels of each column, by its name or index."""

_TARGET_NAME = "y"


def _has_text_or_dates(x: Any) -> bool:
    """Return whether an array or a list of rows holds text or dates."""
    if not isinstance(x, np.ndarray | list | tuple) or getattr(x, "dtype", np.dtype(object)).kind not in "OUM":
        return False
    return any(isinstance(cell, str | datetime.date) for cell in np.array(x, object).flat)


def _resolve_column_names(selector: ColumnSelector, table: pd.DataFrame, parameter_name: str) -> list[str]:
    columns = [] if selector is None else np.atleast_1d(np.asarray(selector, object)).tolist()
    column_count = table.shape[1]
    if columns and all(isinstance(column, bool | np.bool) for column in columns):
        if len(columns) != column_count:
            raise ValueError(f"a boolean {parameter_name} mask must have shape ({column_count},); got {len(columns)}.")
        return list(table.columns[np.array(columns)])
    for column in columns:
        if not isinstance(column, str) and column not in range(-column_count, column_count):
            raise ValueError(f"{parameter_name} must hold names, or indices below {column_count}; got {column!r}.")
    return [column if isinstance(column, str) else table.columns[int(column)] for column in columns]


def _to_target_column(y: ArrayLike, values: Array) -> pd.Series[Any]:
    """Return the validated `values` of `y` as a column, which is a Categorical if `y` is."""
    dtype = getattr(y, "dtype", None)
    return pd.Series(values, name=_TARGET_NAME, dtype=dtype if isinstance(dtype, pd.CategoricalDtype) else None)


def _validate_sample_weight(sample_weight: ArrayLike, row_count: int) -> FloatArray:
    if np.isscalar(sample_weight):
        sample_weight = np.full(row_count, sample_weight)
    weights: FloatArray = check_array(sample_weight, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight must have shape ({row_count},); got {weights.shape}.")
    if weights.min() < 0 or not weights.any():
        raise ValueError(f"sample_weight must be non-negative and not all zero; got min={weights.min()}.")
    return weights


class _FTransformEstimator(BaseEstimator):  # type: ignore[misc]
    """What the two estimators share. scikit-learn requires each to list its parameters in its own constructor."""

    _command: ClassVar[Command]
    random_state: Any
    n_jobs: int | None
    model_: TableModel

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _convert_to_frame(self, x: Any, reset: bool) -> pd.DataFrame:
        """Validate `x` as scikit-learn requires. Unnamed columns take the names of the fit, or x0, x1, ..."""
        x = import_arrow_stream(x)
        if isinstance(x, pd.DataFrame):
            validate_data(self, x, skip_check_array=True, reset=reset)
            return frames.normalize_column_names(x.set_axis(self._get_column_names(), axis=1))
        if _has_text_or_dates(x):
            array = validate_data(self, np.array(x, object), dtype=None, ensure_all_finite=False, reset=reset)
        else:
            array = validate_data(self, x, dtype="numeric", ensure_all_finite="allow-nan", reset=reset)
        table = pd.DataFrame(array, columns=self._get_column_names(), copy=False)
        return frames.normalize_column_names(table.infer_objects())

    def _get_column_names(self) -> list[str]:
        return list(getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)]))

    def _train(
        self,
        table: pd.DataFrame,
        y: Array,
        labels: tuple[Label, ...],
        sample_weight: ArrayLike | None,
        scale: OrdinalScale | None = None,
        **overrides: Any,
    ) -> FloatArray:
        """Set the fitted attributes, and return the out-of-fold predictions, shape (row_count, output_count).

        `y` holds numbers, ranks on `scale`, or indices into `labels`.
        `overrides` replace parameters of the same names.
        """
        keywords = self.get_params() | {"target": _TARGET_NAME, "seed": self._draw_seed()} | overrides
        for name in ("categorical", "text", "increasing", "decreasing"):
            keywords[name] = _resolve_column_names(keywords[name], table, name)
        if isinstance(levels := keywords["ordinal"], Mapping):
            scale_names = _resolve_column_names(list(levels), table, "ordinal")
            keywords["ordinal"] = dict(zip(scale_names, levels.values(), strict=True))
        self._command.validate(keywords)
        check_consistent_length(table, y)
        weighting = {}
        has_frequency_weights = False
        if sample_weight is not None:
            weights = _validate_sample_weight(sample_weight, len(table))
            weighting["weight"] = pd.Series(weights, name="sample_weight")
            has_frequency_weights = not (weights % 1).any()
        candidates = list(table.columns)
        for name in _resolve_column_names(keywords.get("exposure"), table, "exposure"):
            weighting["exposure"] = table[names.match_column(name, candidates)]
            candidates.remove(names.match_column(name, candidates))
        # An array's columns have no names by which to recognize identifiers, and the caller has already chosen them.
        roles = build_from_options(
            ColumnRoles, keywords | {"keep_unusable_inputs": not hasattr(self, "feature_names_in_")}
        )
        with parallel.limit_threads(self._get_thread_count()):
            roles.match_requested_types(list(table.columns)).check_columns_are_used(candidates, _TARGET_NAME)
            target = build_training_target(
                _TARGET_NAME, y, labels, weighting, roles.loss, scale=scale, has_frequency_weights=has_frequency_weights
            )
            options = build_from_options(FitOptions, keywords)
            data = build_training_data(table, candidates, target, enable_feature_learning(roles, options))
            result, fit = train_model(self._command.name, data, options)
        assert isinstance(result.model, TableModel)
        assert fit.evaluation is not None
        # The charts and the components would keep the training rows alive, and could not be pickled.
        self.result_ = dataclasses.replace(result, charts=list, components=None, html_renderer=render_notebook_html)
        self.model_ = result.model
        self.drivers_ = result.tables["drivers"]
        importances = {entry.column: entry.importance for entry in fit.importances}
        self.feature_importances_ = np.array([importances.get(name, 0.0) for name in table.columns])
        out_of_fold = np.full((len(table), len(fit.evaluation.predictions)), np.nan)
        out_of_fold[np.flatnonzero(target.row_mask)[fit.evaluation.row_indices]] = fit.evaluation.predictions.T
        return out_of_fold

    def _draw_seed(self) -> int:
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(1 << 31))

    def _get_thread_count(self) -> int | None:
        """Convert `n_jobs`, for which -1 is all cores and -2 all but one."""
        if self.n_jobs is None or self.n_jobs >= 0:
            return self.n_jobs
        return max(1, parallel.get_thread_count() + 1 + self.n_jobs)

    def _predict_frame(self, x: Any, **keywords: Any) -> pd.DataFrame:
        check_is_fitted(self)
        return self.model_.predict(self._convert_to_frame(x, reset=False), jobs=self._get_thread_count(), **keywords)


class FTransformRegressor(RegressorMixin, _FTransformEstimator):  # type: ignore[misc]
    """A boosted sum of F-transforms. It predicts exactly as `fuzzytx.dependency` does with the same rows and seed.

    Args:
        max_terms, max_order, folds, loss: As for `fuzzytx.dependency`.
        categorical, text, increasing, decreasing, exposure: The same, with columns by name, index or boolean mask.
        ordinal: The same: a dict from a column's name or index to its levels.
        random_state: The seed of every random choice, or a `RandomState` or None to draw one.
        n_jobs: The number of threads; None or -1 for all cores, -2 for all but one. It changes no result.

    Attributes:
        model_: The fuzzytx model.
        result_: The report, with its out-of-fold scores and without charts.
        drivers_: The columns and interactions, ranked.
        feature_importances_: Each column's share of the importance.
        held_out_: Each training row's out-of-fold prediction, or NaN if it was never held out.
    """

    _command = DEPENDENCY

    def __init__(
        self,
        max_terms: int | None = None,
        max_order: int | None = None,
        folds: int | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        *,
        categorical: ColumnSelector = None,
        ordinal: LevelsByColumn = None,
        text: ColumnSelector = None,
        increasing: ColumnSelector = None,
        decreasing: ColumnSelector = None,
        exposure: str | int | None = None,
        loss: str | None = None,
    ) -> None:
        self.max_terms = max_terms
        self.max_order = max_order
        self.folds = folds
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.categorical = categorical
        self.ordinal = ordinal
        self.text = text
        self.increasing = increasing
        self.decreasing = decreasing
        self.exposure = exposure
        self.loss = loss

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Args:
            X: A DataFrame or an array, shape (row_count, column_count). It may hold text, dates and missing values.
            y: The number to predict, shape (row_count,). An ordered scale counts from 1.
            sample_weight: A non-negative weight for each row. If all are integers, they count repeats of their rows.
        """
        table = self._convert_to_frame(X, reset=True)
        values = column_or_1d(y, warn=True)
        column = _to_target_column(y, values)
        scale = find_scale(column) if is_ranked_target(column) else None
        if scale:
            values = encode_scale_target(column, scale)
        else:
            if pd.api.types.infer_dtype(column) == "string":
                values = encode_target(column, "number")[0]
            values = check_array(values, ensure_2d=False, dtype=float, input_name="y")
        self.held_out_ = self._train(table, values, (), sample_weight, scale)[:, 0]
        return self

    def predict(self, X: Any) -> FloatArray:
        """Return the prediction for each row of `X`, which has the columns that `fit` was given."""
        return self._predict_frame(X)["prediction"].to_numpy(copy=True)

    def predict_interval(self, X: Any, level: float = 80) -> FloatArray:
        """Return the bounds of each row's prediction interval at `level` percent, shape (row_count, 2)."""
        return self._predict_frame(X, level=level).filter(regex="^(lo|hi)_").to_numpy(copy=True)


class FTransformClassifier(ClassifierMixin, _FTransformEstimator):  # type: ignore[misc]
    """A boosted sum of F-transforms. It predicts exactly as `fuzzytx.classify` does with the same rows and seed.

    It has the attributes of `FTransformRegressor`, and `classes_`. Its `held_out_` holds probabilities, shape
    (row_count, class_count).

    Args:
        max_terms, max_order, folds: As for `fuzzytx.classify`.
        categorical, text, increasing, decreasing: The same, with columns by name, index or boolean mask.
        ordinal: The same: a dict from a column's name or index to its levels.
        random_state: The seed of every random choice, or a `RandomState` or None to draw one.
        n_jobs: The number of threads; None or -1 for all cores, -2 for all but one. It changes no result.
        positive: Of two classes, the one of interest. Default: the second of `classes_`, as in scikit-learn.
        cutoff: `predict` gives the positive class from this probability up. Default: the more probable class.
    """

    _command = CLASSIFY

    def __init__(
        self,
        max_terms: int | None = None,
        max_order: int | None = None,
        folds: int | None = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
        *,
        categorical: ColumnSelector = None,
        ordinal: LevelsByColumn = None,
        text: ColumnSelector = None,
        increasing: ColumnSelector = None,
        decreasing: ColumnSelector = None,
        positive: Any = None,
        cutoff: float | None = None,
    ) -> None:
        self.max_terms = max_terms
        self.max_order = max_order
        self.folds = folds
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.categorical = categorical
        self.ordinal = ordinal
        self.text = text
        self.increasing = increasing
        self.decreasing = decreasing
        self.positive = positive
        self.cutoff = cutoff

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Args:
            X: A DataFrame or an array, shape (row_count, column_count). It may hold text, dates and missing values.
            y: The class of each row, shape (row_count,).
            sample_weight: A non-negative weight for each row. If all are integers, they count repeats of their rows.
        """
        table = self._convert_to_frame(X, reset=True)
        row_labels = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(row_labels)
        class_codes: Array
        self.classes_, class_codes = np.unique(row_labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y must have at least 2 classes; got one class.")
        labels = tuple(map(to_json_value, self.classes_))
        positive = labels[1] if self.positive is None and len(labels) == 2 else self.positive
        # The model orders a scale's labels by rank, as `classify` does, whereas `classes_` is sorted.
        if scale := find_scale(_to_target_column(y, row_labels)):
            class_codes, labels = scale.sort_classes(class_codes, labels)
        held_out = self._train(table, class_codes, labels, sample_weight, positive=positive)
        self.held_out_ = held_out[:, self._get_label_indices()]
        self.model_.validate_options(PredictOptions(cutoff=self.cutoff))
        self.result_.model = self.model_ = dataclasses.replace(self.model_, cutoff=self.cutoff)
        return self

    def _get_label_indices(self) -> list[int]:
        """Return the index of each of `classes_` in the model's labels."""
        return [self.model_.labels.index(to_json_value(label)) for label in self.classes_]

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the probabilities for `X` in the order of `classes_`, shape (row_count, class_count)."""
        return self._predict_frame(X).filter(like="p_").to_numpy()[:, self._get_label_indices()]

    def predict(self, X: Any) -> Array:
        """Return the class of each row of `X`: the most probable, unless there is a `cutoff`."""
        predicted_labels = self._predict_frame(X, cutoff=self.cutoff)["prediction"]
        classes = self.classes_[np.argsort(self._get_label_indices())]
        return np.asarray(classes[pd.Index(self.model_.labels).get_indexer(pd.Index(predicted_labels))])
