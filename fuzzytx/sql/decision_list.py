"""SQL that applies a rules model: a row gets the first rule that it matches, and the means of that rule's group."""

from collections.abc import Sequence, Set

from fuzzytx.rule_mining.conditions import Condition
from fuzzytx.rule_mining.decision_list import DecisionList
from fuzzytx.rule_mining.rule import get_match_threshold
from fuzzytx.rule_mining.rules_model import RulesModel
from fuzzytx.rule_mining.tokens import TokenFeature
from fuzzytx.sql import text
from fuzzytx.sql.dialects import Dialect
from fuzzytx.sql.syntax import format_literal


def build_word_columns(model: RulesModel, input_indices: Set[int], dialect: Dialect) -> list[str]:
    """Return a column w{j} for each text f{j} among `input_indices`: its words, each between two single spaces."""
    text_indices = sorted({token.input_index for token in model.tokens} & input_indices)
    text.check_text_support([model.encoding.inputs[j].column for j in text_indices], dialect)
    searched_words = [word for token in model.tokens for word in token.words]
    words = {j: text.format_words(f"coalesce(f{j}, '')", searched_words, dialect) for j in text_indices}
    return [f"regexp_replace(' ' || {words[j]} || ' ', ' +', ' ', 'g') AS w{j}" for j in text_indices]


def build_rule_number(model: RulesModel, order: Sequence[int], dialect: Dialect) -> str:
    """Return the 1-based number of the first rule in `order` that a row matches, or 0 for none.

    It reads the features f0, f1, ... and the columns of `build_word_columns`.
    """

    def match_condition(condition: Condition) -> str:
        token = model.get_token(condition)
        return _match_bounds(condition) if token is None else _match_token(condition, token, dialect)

    cases = [f"WHEN {' AND '.join(map(match_condition, model.rules[k].conditions))} THEN {k + 1}" for k in order]
    return "\n  ".join(["CASE", *cases, "ELSE 0 END"]) if cases else "0"


def _match_token(condition: Condition, token: TokenFeature, dialect: Dialect) -> str:
    words = f"w{token.input_index}"
    position = dialect.find_substring_template.format(words, format_literal(f" {' '.join(token.words)} "))
    has_token = f"{position} > 0" if token.words else f"{words} <> ' '"
    return has_token if condition.typical_value else f"NOT ({has_token})"


def _match_bounds(condition: Condition) -> str:
    """Return whether a feature's membership in `condition`, whose ramps are linear, is over its match threshold."""
    feature = f"f{condition.column_index}"
    memberships = []
    for bound, ramp, sign in [(condition.low, condition.low_ramp, 1), (condition.high, condition.high_ramp, -1)]:
        if bound is not None:
            line = f"0.5e0 + ({feature} - {format_literal(float(bound))}) * {format_literal(sign * 0.5 / ramp)}"
            memberships.append(f"CASE WHEN {line} > 1 THEN 1e0 WHEN {line} > 0 THEN {line} ELSE 0e0 END")
    if not memberships:
        return f"{feature} IS NULL"
    return f"{' * '.join(memberships)} > {format_literal(get_match_threshold(condition))}"


def build_rule_outputs(model: RulesModel, decision_list: DecisionList, rule_number: str) -> dict[str, str]:
    """Return the prediction, the rule's number and any class shares by their names in `predict`."""

    def select_by_rule(values: Sequence[object]) -> str:
        cases = "".join(f" WHEN {number} THEN {format_literal(value)}" for number, value in enumerate(values))
        return f"CASE {rule_number}{cases} END"

    def select_mean(output_index: int) -> str:
        return f"CAST({select_by_rule(decision_list.means[:, output_index].tolist())} AS DOUBLE PRECISION)"

    if model.labels:
        prediction = select_by_rule([model.labels[k] for k in decision_list.means.argmax(axis=1)])
    else:
        prediction = select_mean(0)
    shares = {f"p_{label}": select_mean(k) for k, label in enumerate(model.labels)}
    return {"prediction": prediction, "rule_number": f"nullif({rule_number}, 0)", **shares}
