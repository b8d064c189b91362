"""`show` and `to_sql`: what a saved model is made of."""

from collections.abc import Sequence

from fuzzytx.api.decorator import implement_command
from fuzzytx.io.atomic import StrPath
from fuzzytx.messages import format_count
from fuzzytx.models.base import Model
from fuzzytx.models.loading import resolve_model
from fuzzytx.options.model_commands import SHOW, TO_SQL
from fuzzytx.options.related import AsOf
from fuzzytx.result.layouts import MODEL_LAYOUTS
from fuzzytx.result.result import Result
lazy from fuzzytx.sql.dialects import get_dialect
lazy from fuzzytx.sql.query import build_prediction_query

# The headline quotes the first of these scores that the model has.
_SCORE_TEMPLATES = {
    "r2_holdout": "explained {:.1%} of the variance",
    "auc": "had an AUC of {:.3f}",
    "accuracy": "had an accuracy of {:.1%}",
}


@implement_command(SHOW)
def show(model: Model | StrPath) -> Result:
    """List a model's parts in the user's units, with the summary of the run that made it.

    Args:
        model: A model, the path of its file, or a fitted estimator or result that holds one.
    """
    model = resolve_model(model)
    tables = model.build_description_tables()
    table_name, main_table = next(iter(tables.items()))
    size = format_count(len(main_table), table_name if table_name == "series" else table_name.removesuffix("s"))
    headline = f"A `{model.command}` model of `{model.target}`, by the {model.method} method, with {size}."
    for key, template in _SCORE_TEMPLATES.items():
        if model.summary.get(key, -1) >= 0:
            headline += f" On held-out rows it {template.format(model.summary[key])}."
            break
    headline = f"{headline} {model.get_scoring_instructions()}".rstrip()
    summary = {"command": model.command, **model.summary}
    return Result("show", headline, summary, tables, model, layouts=MODEL_LAYOUTS, title=f"The model of {model.target}")


@implement_command(TO_SQL)
def to_sql(
    model: Model | StrPath,
    table: str = "data",
    keep: Sequence[str] = (),
    dialect: str | None = None,
    as_of: AsOf = None,
    cutoff: float | None = None,
) -> str:
    """Return the SELECT that predicts each row of `table`, beside the columns to `keep`.

    Args:
        model: A model of `dependency`, `classify`, `mfad` or `rules`, its path, or an estimator or result with it.
    """
    return build_prediction_query(resolve_model(model), table, keep, get_dialect(dialect), as_of, cutoff)
