"""The option `--config`: a TOML file of options by their keyword names, as defaults for the flags."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
lazy import tomllib

from fuzzytx.exceptions import UsageError
from fuzzytx.messages import suggest_choice
from fuzzytx.options.option import Option, to_list

CONFIG = Option(
    "config", "path", "Running", "FILE", "Read options from a TOML file, by their keyword names. Flags override it."
)


def read_config(path: str, options: Sequence[Option]) -> dict[str, Any]:
    """Return the values in the file at `path`, each as it would be typed after the flag of one of `options`."""
    try:
        document = tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {str(error.strerror).lower()}.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from error
    options_by_name = {option.name: option for option in options if option is not CONFIG}
    for key in document:
        if key not in options_by_name:
            raise UsageError(f"{path}: {key!r} is not an option of this command.", suggest_choice(key, options_by_name))
    return {key: _format_value(path, options_by_name[key], value) for key, value in document.items()}


def _format_value(path: str, option: Option, value: Any) -> Any:
    def make_error(expected: str) -> UsageError:
        return UsageError(f"{path}: {option.name} must be {expected}; got {value!r}.")

    if option.value_type == "switch":
        if not isinstance(value, bool):
            raise make_error("true or false")
        return value
    if isinstance(value, Mapping):
        if option.value_type == "levels":
            return [f"{name}={_join_levels(to_list(levels))}" for name, levels in value.items()]
        if option.name == "related":
            return [f"{name}={entry}" for name, paths in value.items() for entry in to_list(paths)]
    is_plural = option.value_type.endswith("s")
    items = value if is_plural and isinstance(value, list) else [value]
    if any(isinstance(item, list | Mapping) for item in items):
        raise make_error("a value or a list of values" if is_plural else "a single value")
    if isinstance(value, bool) and option.value_type != "text":
        raise make_error("a string or a number")
    texts = list(map(str, items))
    return texts if option.value_type in ("texts", "columns", "levels") else ",".join(texts)


def _join_levels(levels: Sequence[Any]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(levels)
    return line.getvalue()
