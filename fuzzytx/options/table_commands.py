"""The commands that learn from a table: `dependency`, `classify`, `mfad` and `rules`."""

from copy import replace

from fuzzytx.options import related
from fuzzytx.options.command import Command, RefusedOption
from fuzzytx.options.option import Option
from fuzzytx.options.shared import (
    BASIS,
    DEGREE,
    JOBS,
    NODES,
    SCHEDULER,
    SEED,
    declare_method,
    require_option,
    restrict_to_methods,
)

_BOOSTED = ("auto", "boosted")

TARGET = Option("target", "column", "Columns", "COL", "The column to predict.")
INPUTS = Option("inputs", "columns", "Columns", "A,B", "The columns to use. Default: all usable ones.")
IGNORE = Option("ignore", "columns", "Columns", "A,B", "Columns to exclude from the inputs.")
CATEGORICAL = Option("categorical", "columns", "Columns", "A,B", "Numeric columns that are codes, such as postcodes.")
TEXT = Option("text", "columns", "Columns", "A,B", "Columns of free text or tags. Default: detected.", methods=_BOOSTED)
ORDINAL = Option(
    "ordinal",
    "levels",
    "Columns",
    "COL=A,B,C",
    "The levels of a text scale, lowest first. Default: an ordered Categorical's, or a common scale's.",
)
WEIGHT = Option(
    "weight", "column", "Columns", "COL", "A column of row weights, for the fit and every score.", methods=_BOOSTED
)
EXPOSURE = Option(
    "exposure",
    "column",
    "Columns",
    "COL",
    "A column that the target is proportional to, such as the years insured.",
    methods=_BOOSTED,
)
POSITIVE = Option(
    "positive",
    "text",
    "Columns",
    "LABEL",
    "Of two classes, the one of interest. Default: yes, true or 1; otherwise the rarer.",
)
PCA = Option(
    "pca", "integer", "Columns", "N", "Fit on this many principal components of the numeric inputs.", minimum=1
)

LOSS = Option(
    "loss",
    "text",
    "Method",
    "NAME",
    "The loss: squared, poisson, gamma, tweedie or absolute. Default: squared; poisson with {exposure}.",
    choices=("squared", "poisson", "gamma", "tweedie", "absolute"),
    methods=_BOOSTED,
)
MAX_TERMS = Option(
    "max_terms",
    "integer",
    "Method",
    "N",
    "Fit a scorecard of at most this many terms.",
    minimum=1,
    methods=_BOOSTED,
)
MAX_ORDER = Option(
    "max_order",
    "integer",
    "Method",
    "N",
    "The most columns in a term. Default: 4, and trees of depth 7.",
    minimum=1,
    maximum=4,
    methods=_BOOSTED,
)
INCREASING = Option(
    "increasing",
    "columns",
    "Method",
    "A,B",
    "Columns whose rise never lowers the prediction, or the positive class's probability.",
    methods=_BOOSTED,
)
DECREASING = replace(INCREASING, name="decreasing", help=INCREASING.help.replace("lowers", "raises"))
ALPHA = Option("alpha", "number", "Method", "X", "The determinacy to exceed. Default: 0.8.", minimum=0, maximum=1)
_ERROR_CEILING = replace(ALPHA, maximum=100, methods=("mfc",))

FOLDS = Option(
    "folds",
    "integer",
    "Validation",
    "K",
    "The number of cross-validation folds. Default: 5; one hold-out on a large table.",
    minimum=2,
    maximum=100,
)
GROUP = Option(
    "group",
    "columns",
    "Validation",
    "COL",
    "Keep rows that share these columns' values, such as a customer, in one fold.",
)
TIME = Option(
    "time", "columns", "Validation", "COL", "Make the folds follow this time: each trains on earlier rows only."
)
MIN_SCORE = Option(
    "min_score",
    "number",
    "Validation",
    "X",
    "Fail if the held-out or out-of-time R² or accuracy is below this, or no better than the baseline.",
    minimum=0,
    maximum=1,
)
MIN_AUC = replace(
    MIN_SCORE, name="min_auc", help="Fail if the held-out or out-of-time AUC of two classes is below this."
)
SCORES = Option("scores", "path", "Output", "FILE", "Write each row with its out-of-fold prediction to this file.")

DEPENDENCY = Command(
    "dependency",
    "Find what drives a column of numbers, or which columns depend on others.",
    (
        replace(
            TARGET, help="The numeric column to explain. Default: rank every column by how well the others explain it."
        ),
        INPUTS,
        IGNORE,
        CATEGORICAL,
        ORDINAL,
        *require_option(
            "target",
            TEXT,
            WEIGHT,
            PCA,
            EXPOSURE,
            declare_method(
                ("auto", "grid", "fad"),
                "auto (default), a boosted sum of transforms; grid, one transform on all inputs; or the paper's fad.",
            ),
            LOSS,
            MAX_TERMS,
            INCREASING,
            DECREASING,
            FOLDS,
            TIME,
            MIN_SCORE,
            SCORES,
        ),
        *related.TRAINING_OPTIONS,
        MAX_ORDER,
        *restrict_to_methods(("grid", "fad"), NODES, BASIS, DEGREE),
        replace(ALPHA, methods=("fad",)),
        GROUP,
        SEED,
        JOBS,
    ),
)

CLASSIFY = Command(
    "classify",
    "Fit a classifier, and score it on rows that it never saw.",
    (
        replace(TARGET, help="The column of classes.", is_required=True),
        INPUTS,
        IGNORE,
        CATEGORICAL,
        ORDINAL,
        TEXT,
        WEIGHT,
        PCA,
        POSITIVE,
        *related.TRAINING_OPTIONS,
        declare_method(
            ("auto", "grid", "mfc"),
            "auto (default), a boosted sum of transforms; grid, one transform on all inputs; or the paper's mfc.",
        ),
        MAX_TERMS,
        MAX_ORDER,
        INCREASING,
        DECREASING,
        *restrict_to_methods(("grid", "mfc"), NODES, BASIS, DEGREE),
        replace(_ERROR_CEILING, help="The ceiling on CV1, the percentage of training rows misclassified. Default: 2."),
        replace(
            _ERROR_CEILING,
            name="beta",
            help="The ceiling on CV2, the percentage of held-out rows misclassified. Default: 4.",
        ),
        replace(FOLDS, help=FOLDS.help.replace("5;", "5; 10 for mfc;")),
        GROUP,
        *restrict_to_methods(("auto", "grid"), TIME),
        MIN_SCORE,
        MIN_AUC,
        SCORES,
        SEED,
        JOBS,
    ),
)

_IN_MEMORY_HINT = "use `dependency` or `classify`, on a sample if the rows do not fit in memory."

MFAD = Command(
    "mfad",
    "Fit a model to more rows than memory holds, from many files.",
    (
        replace(TARGET, help="The column to explain: numbers or, for boosted, classes. Required without {update}."),
        replace(
            INPUTS, help="The columns to use. Default: up to four, chosen on a sample; all usable ones for boosted."
        ),
        IGNORE,
        *restrict_to_methods(
            ("boosted",),
            replace(
                CATEGORICAL, help="Numeric columns that are codes. Name the target too, if its numbers are classes."
            ),
            TEXT,
            WEIGHT,
            POSITIVE,
        ),
        declare_method(
            ("exact", "boosted", "subsets"),
            "exact (default), one grid of all rows; boosted, the default table model; or the paper's subsets.",
        ),
        Option(
            "update",
            "path",
            "Method",
            "MODEL",
            "Add the files to this model, which keeps its columns and partitions.",
            methods=("exact",),
            excludes=("ignore", "nodes", "basis", "degree", "folds"),
        ),
        Option(
            "all_new", "switch", "Method", "", "Add rows even if they look like earlier ones.", requires=("update",)
        ),
        Option(
            "force", "switch", "Method", "", "Add rows even if the model fits them far worse.", requires=("update",)
        ),
        MAX_ORDER,
        *restrict_to_methods(("exact", "subsets"), NODES, BASIS, DEGREE),
        Option(
            "subsets",
            "integer",
            "Method",
            "N",
            "The number of equal subsets. Default: 10.",
            minimum=1,
            maximum=500,
            methods=("subsets",),
        ),
        replace(ALPHA, methods=("subsets",)),
        replace(FOLDS, help="The number of cross-validation folds. Default: 5.", methods=("exact",)),
        MIN_SCORE,
        replace(MIN_AUC, methods=("boosted",)),
        SCHEDULER,
        SEED,
        JOBS,
    ),
    refused_options=tuple(
        RefusedOption(option, reason, _IN_MEMORY_HINT)
        for options, reason in [
            ((INCREASING, DECREASING), "averaging the updates of the subsets would break the constraint"),
            ((MAX_TERMS,), "a scorecard is fitted in memory"),
            ((EXPOSURE, LOSS), "it fits a numeric target by squared error"),
            ((GROUP, TIME), "it assigns rows to subsets by their hashes"),
            ((PCA,), "the principal components are computed in memory"),
            ((SCORES,), "it holds out only a sample of the rows"),
        ]
        for option in options
    ),
)

RULES = Command(
    "rules",
    "Mine IF-THEN rules about one column or any, or about what goes together in baskets.",
    (
        replace(TARGET, help="The column that the rules are about. Text, or two values, are classes. Default: any."),
        Option(
            "basket",
            "columns",
            "Columns",
            "COL",
            "For order lines: the column or columns that identify the order.",
            methods=("auto",),
            requires=("item",),
            excludes=("target", "inputs", "ignore", "categorical", "ordinal", "text", "context", "group"),
        ),
        Option(
            "item",
            "column",
            "Columns",
            "COL",
            "For order lines: the column that names the product.",
            methods=("auto",),
            requires=("basket",),
        ),
        INPUTS,
        IGNORE,
        CATEGORICAL,
        ORDINAL,
        *require_option(
            "target",
            TEXT,
            replace(WEIGHT, help="A column of row weights, for every mean, share and test."),
            declare_method(
                ("auto", "grid"),
                "auto (default), a search confirmed on other rows; or the paper's grid, a rule per cell.",
            ),
            Option(
                "context",
                "numbers",
                "Method",
                "LOW,MID,HIGH",
                "The means, or shares of a class, that count as small, medium and big. Default: from the data.",
            ),
        ),
        *related.TRAINING_OPTIONS,
        Option(
            "top", "integer", "Method", "N", "The most rules. Default: 10; 100 for baskets; all for grid.", minimum=1
        ),
        replace(MAX_ORDER, help="The most conditions in a rule. Default: 3."),
        *restrict_to_methods(
            ("grid",),
            replace(NODES, help="The number of nodes: one for all inputs, or one for each. Default: 3."),
            replace(
                BASIS,
                help="The basic functions: cosine (default), triangle or pulse.",
                choices=("cosine", "triangle", "pulse"),
            ),
        ),
        Option(
            "min_support",
            "number",
            "Method",
            "X",
            "The least share of the rows that a rule covers. Default: 0; 0.05 for grid.",
            minimum=0,
            maximum=1,
        ),
        Option(
            "min_confidence",
            "number",
            "Method",
            "X",
            "For grid and for baskets: the least confidence of a rule. Default: 0.",
            minimum=0,
        ),
        replace(
            GROUP,
            help="Keep rows that share these columns' values together, either finding a rule or confirming it.",
            methods=("auto",),
        ),
        SEED,
        JOBS,
    ),
)
