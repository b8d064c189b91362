"""Headline sentences that the regression and classification reports share."""

from collections.abc import Mapping
from typing import Any

from fuzzytx.messages import format_option
from fuzzytx.tabular.driver_summary import describe_main_drivers
from fuzzytx.tabular.fit_result import FitResult
from fuzzytx.tabular.out_of_time import describe_out_of_time_score


def describe_fit_details(summary: Mapping[str, Any], fit_result: FitResult) -> str:
    """Return the sentences on weighting, the out-of-time score and the main drivers, each with a leading space."""
    main_drivers = describe_main_drivers(fit_result.importances, fit_result.insignificant_columns)
    return _describe_weighting(summary) + describe_out_of_time_score(summary) + main_drivers


def _describe_weighting(summary: Mapping[str, Any]) -> str:
    """Return a sentence that names the weight column, or "" if the scores and importances are unweighted."""
    return f" Rows count by their `{summary['weight']}`." if "weight" in summary else ""


def format_default_method_hint(method: str) -> str:
    """Return the hint for a failure of one of the papers' methods."""
    return f"leave out {format_option('method', method)}; the default method does not need dense data."
