"""The table of the option `scores`: the user's rows with their out-of-fold predictions."""

import numpy as np
import pandas as pd

from fuzzytx.io import frames
from fuzzytx.preprocessing.training_data import TrainingData, validate_table
from fuzzytx.tabular.fit_result import Evaluation
from fuzzytx.tabular.table_model import TableModel


def build_out_of_fold_table(
    table: pd.DataFrame, model: TableModel, data: TrainingData, evaluation: Evaluation
) -> pd.DataFrame:
    """Return `table` with the prediction columns and `fold`. They are missing in rows that were never held out."""
    assert evaluation.row_indices is not None
    table = validate_table(table)
    row_indices = evaluation.row_indices if data.row_indices is None else data.row_indices[evaluation.row_indices]
    columns = model.build_prediction_columns(evaluation.predictions) | {"fold": evaluation.fold_indices + 1}
    scores = pd.DataFrame(columns, index=row_indices)
    if len(row_indices) < len(table):
        # Nullable dtypes, so that the missing rows do not turn integers and booleans into floats.
        integer_columns = [name for name, column in scores.items() if column.dtype.kind in "iub"]
        scores = scores.assign(**scores[integer_columns].convert_dtypes())
    scores = scores.reindex(np.arange(len(table)))
    return frames.append_columns(table, {name: scores[name].array for name in scores.columns}).set_axis(table.index)
