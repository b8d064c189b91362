"""Options that commands of different kinds share."""

from copy import replace

from fuzzytx.options.option import Option

SEED = Option("seed", "integer", "Running", "N", "The seed of every random choice. Default: 0.", default=0, minimum=0)
JOBS = Option(
    "jobs", "integer", "Running", "N", "The number of threads. It changes no result. Default: all cores.", minimum=1
)
SCHEDULER = Option(
    "scheduler", "text", "Running", "ADDRESS", "Run on the workers of the Dask scheduler at this address."
)

NODES = Option(
    "nodes",
    "integers",
    "Method",
    "N,M",
    "The number of nodes: one for all inputs, or one for each. Default: found by a search.",
    minimum=2,
)
BASIS = Option(
    "basis",
    "text",
    "Method",
    "NAME",
    "The basic functions: cosine, triangle, bspline or pulse. Default: cosine for the papers' methods, else triangle.",
    choices=("cosine", "triangle", "bspline", "pulse"),
)
DEGREE = Option(
    "degree", "integer", "Method", "0|1", "0 (default) for a mean in each cell, 1 for a plane.", choices=(0, 1)
)
LEVEL = Option(
    "level",
    "numbers",
    "Method",
    "L,M",
    "The levels of the prediction intervals, in percent. Default: 80,95.",
    minimum=1,
    maximum=99.99,
)

READ_OPTIONS = (
    Option("sep", "text", "Reading", "C", "The separator: one character, tab or space."),
    Option("decimal", "text", "Reading", ".|,", "The decimal mark."),
    Option("encoding", "text", "Reading", "NAME", "The text encoding, such as cp1252."),
    Option("date_format", "text", "Reading", "FORMAT", "The format of dates, such as %d/%m/%Y."),
    Option("na", "texts", "Reading", "VALUE", "A further value that means missing, such as -200."),
    Option("no_header", "switch", "Reading", "", "The first row is data; the columns are c1, c2, ..."),
    Option("header_row", "integer", "Reading", "N", "The line that names the columns. Those above it are skipped."),
    Option("keep_rows", "switch", "Reading", "", "Skip no row as totals, units or a footer."),
    Option("sheet", "text", "Reading", "NAME", "The workbook's sheet, by name or by number from 1."),
)


def declare_method(methods: tuple[str, ...], help: str) -> Option:
    """Return the option `method` of a command. The first of `methods` is the default."""
    return Option("method", "text", "Method", "NAME", help, default=methods[0], choices=methods)


def restrict_to_methods(methods: tuple[str, ...], *options: Option) -> tuple[Option, ...]:
    """Return copies of `options` that only `methods` support."""
    return tuple(replace(option, methods=methods) for option in options)


def require_option(name: str, *options: Option) -> tuple[Option, ...]:
    """Return copies of `options` that can be set only together with the option `name`."""
    return tuple(replace(option, requires=(name,)) for option in options)
