"""Data mining with the fuzzy transform. Each command of the command line is a function here."""

# The lazy imports let `fuzzytx --help` load neither pandas nor Numba.
from fuzzytx._version import __version__ as __version__
from fuzzytx.exceptions import FuzzytxError, UsageError
lazy import fuzzytx.core as core  # noqa: F401
lazy import fuzzytx.estimators as estimators  # noqa: F401
lazy from fuzzytx.api.classify import classify
lazy from fuzzytx.api.compare import compare
lazy from fuzzytx.api.dependency import dependency
lazy from fuzzytx.api.forecast import forecast
lazy from fuzzytx.api.inspect import inspect
lazy from fuzzytx.api.mfad import mfad
lazy from fuzzytx.api.outliers import outliers
lazy from fuzzytx.api.predict import predict
lazy from fuzzytx.api.rules import rules
lazy from fuzzytx.api.seasonal import seasonal
lazy from fuzzytx.api.show import show, to_sql
lazy from fuzzytx.io.reader import read_table
lazy from fuzzytx.io.writer import write_table
lazy from fuzzytx.models.base import Model
lazy from fuzzytx.models.loading import load
lazy from fuzzytx.reporting.files import write_report
lazy from fuzzytx.reporting.html import to_html
lazy from fuzzytx.result.result import Result

__all__ = [
    "FuzzytxError",
    "Model",
    "Result",
    "UsageError",
    "classify",
    "compare",
    "dependency",
    "forecast",
    "inspect",
    "load",
    "mfad",
    "outliers",
    "predict",
    "read_table",
    "rules",
    "seasonal",
    "show",
    "to_html",
    "to_sql",
    "write_report",
    "write_table",
]


def __dir__() -> list[str]:
    # Omits `estimators`: `help(fuzzytx)` would import it, and fail without scikit-learn.
    return __all__
