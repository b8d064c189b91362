"""The subcommands. Each reads its input, and calls the public function of the same name."""

import dataclasses

import fuzzytx
from fuzzytx.cli.app import register_command
from fuzzytx.cli.flags import COMPONENTS, MODEL, build_argument
from fuzzytx.exceptions import UsageError
from fuzzytx.options.analysis_commands import COMPARE, OUTLIERS
from fuzzytx.options.model_commands import INSPECT, PREDICT, SHOW, TO_SQL
from fuzzytx.options.option import Option
from fuzzytx.options.series_commands import FORECAST, SEASONAL
from fuzzytx.options.shared import READ_OPTIONS, require_option
from fuzzytx.options.table_commands import CLASSIFY, DEPENDENCY, MFAD, RULES
lazy from fuzzytx.api.inspect import inspect_file
lazy from fuzzytx.api.predict import predict_stream
lazy from fuzzytx.cli.runner import Invocation
lazy from fuzzytx.result.result import Result

_FILE = build_argument("file", "FILE", "A table, or - for standard input.")
_FILES = build_argument("files", "FILE", "Files, globs or directories, or - for standard input.", list[str])
_MODEL_FILE = build_argument("model_file", "MODEL", "A file that --model wrote.")
_FIT_OPTIONS = (*READ_OPTIONS, MODEL, COMPONENTS)
_SQL = Option("sql", "switch", "Output", "", TO_SQL.help, excludes=("output", "report", "format"))


@register_command(INSPECT, [_FILE], READ_OPTIONS, "sample_data/insurance.csv")
def run_inspect(invocation: Invocation) -> Result:
    return inspect_file(invocation.inputs.open_reader())


@register_command(
    DEPENDENCY,
    [_FILE],
    (*READ_OPTIONS, *require_option("target", MODEL, COMPONENTS)),
    "sample_data/insurance.csv --target charges",
)
def run_dependency(invocation: Invocation) -> Result:
    return fuzzytx.dependency(invocation.inputs.read_training_table(), **invocation.keywords)


@register_command(CLASSIFY, [_FILE], _FIT_OPTIONS, "sample_data/diabetes.csv --target diabetes --model diabetes.model")
def run_classify(invocation: Invocation) -> Result:
    return fuzzytx.classify(invocation.inputs.read_training_table(target_type="label"), **invocation.keywords)


@register_command(
    MFAD, [_FILES], _FIT_OPTIONS, "sample_data/concrete.csv --target strength --inputs cement,water,age_days"
)
def run_mfad(invocation: Invocation) -> Result:
    return fuzzytx.mfad(invocation.values["files"], **invocation.keywords, **vars(invocation.inputs.read_options))


@register_command(
    RULES,
    [_FILE],
    (*READ_OPTIONS, *require_option("target", MODEL), dataclasses.replace(COMPONENTS, excludes=("basket",))),
    "sample_data/insurance.csv --target charges",
)
def run_rules(invocation: Invocation) -> Result:
    inputs = invocation.inputs
    table = inputs.read_order_lines() if invocation.values["basket"] else inputs.read_training_table()
    return fuzzytx.rules(table, **invocation.keywords)


@register_command(
    COMPARE,
    [_FILE],
    READ_OPTIONS,
    "sample_data/web_orders.csv --target value --by date --baseline 2024-03 --current 2024-04",
)
def run_compare(invocation: Invocation) -> Result:
    return fuzzytx.compare(invocation.inputs.read_training_table(), **invocation.keywords)


@register_command(OUTLIERS, [_FILE], READ_OPTIONS, "sample_data/concrete.csv --top 5")
def run_outliers(invocation: Invocation) -> Result:
    table = invocation.inputs.read_training_table()
    return fuzzytx.outliers(table.set_axis(invocation.inputs.list_line_numbers()), **invocation.keywords)


@register_command(FORECAST, [_FILE], _FIT_OPTIONS, "sample_data/air_passengers.csv --target passengers --horizon 12")
def run_forecast(invocation: Invocation) -> Result:
    return fuzzytx.forecast(invocation.inputs.read_series_table(), **invocation.keywords)


@register_command(
    SEASONAL, [_FILE], _FIT_OPTIONS, "sample_data/electricity.csv --target demand --check-last 48 --fail-on-anomaly"
)
def run_seasonal(invocation: Invocation) -> Result:
    return fuzzytx.seasonal(invocation.inputs.read_series_table(), **invocation.keywords)


@register_command(PREDICT, [_MODEL_FILE, _FILE], READ_OPTIONS, "diabetes.model sample_data/diabetes.csv --reasons 3")
def run_predict(invocation: Invocation) -> Result:
    model_file = invocation.values["model_file"]
    if model_file == invocation.values["file"] == "-":
        raise UsageError("the model and the table cannot both come from standard input.")
    if invocation.values["outcomes"] == "-" and "-" in (model_file, invocation.values["file"]):
        raise UsageError("the outcomes cannot come from standard input together with the model or the table.")
    reader = invocation.inputs.open_reader(can_locate_rows=bool(invocation.values["related"]))
    return predict_stream(fuzzytx.load(model_file), reader, invocation.keywords, invocation.inputs.read_options)


@register_command(SHOW, [_MODEL_FILE], (_SQL, *require_option("sql", *TO_SQL.options)), "diabetes.model")
def run_show(invocation: Invocation) -> Result | str:
    values = invocation.values
    if values["sql"]:
        return fuzzytx.to_sql(
            values["model_file"],
            values["table"],
            values["keep"] or (),
            values["dialect"],
            values["as_of"],
            values["cutoff"],
        )
    return fuzzytx.show(values["model_file"])
