"""Numbers that are followed by a unit of measure, such as `74 bhp` or `12kg`.

A cell is split after its leading run of `NUMBER_CHARACTERS`, and the rest is its suffix. Suffixes with the same key
are spellings of one unit. No value is ever converted from one unit to another.
"""

import re
import string
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fuzzytx.io.parsing import numbers

NUMBER_CHARACTERS = "0123456789.,+'’− \u00a0\u202f-"
"""The characters of the number before a unit. The hyphen is last, so that they also form a regex character class."""

CASE_SENSITIVE_UNITS = ("MW", "MWh", "MPa", "MJ", "Kb", "Mb", "Gb", "Tb", "KBps", "MBps", "GBps")
"""Units that are another unit in lower case: mW is a milliwatt, and GB a gigabyte."""

# Units by their keys. Words that are mostly labels, such as "stars" and "bedrooms", and ordinal endings are absent.
_KNOWN_UNITS = frozenset(
    re.split(
        r", ",
        "mg, µg, μg, mcg, g, gr, gm, gram, kg, kilogram, t, ton, tonne, oz, ounce, lb, pound, ct, carat, "
        "nm, µm, μm, mm, cm, m, km, meter, metre, kilometer, kilometre, in, inch, ft, foot, feet, yd, mi, mile, "
        "m2, m², km2, km², ft2, ft², sqm, sq m, sq. m, sqft, sq ft, sq.ft, sq. ft, square feet, ha, acre, "
        "ml, cl, dl, l, ltr, liter, litre, cc, cm3, cm³, m3, m³, gal, gallon, fl oz, cu ft, "
        "ns, µs, μs, ms, s, sec, second, min, minute, h, hr, hour, day, wk, week, mo, month, yr, year, "
        "kph, kmph, km/h, mph, m/s, knot, rpm, bpm, fps, kmpl, km/l, km/kg, mpg, l/100km, g/km, "
        "hp, bhp, ps, mw, W, kw, wh, kwh, mwh, gwh, J, kj, cal, kcal, btu, N, kn, mv, V, kv, ma, mah, ah, ohm, "
        "hz, khz, mhz, ghz, db, pa, hpa, kpa, mbar, bar, psi, mmhg, °, °c, °f, ℃, ℉, C, F, ppm, ppb, "
        "mg/l, mg/dl, g/l, g/dl, mmol/l, µg/m³, μg/m³, ug/m3, kg/m2, kg/m², kg/m3, kg/m³, "
        "kb, mb, gb, tb, kib, mib, gib, tib, byte, kbps, mbps, gbps, px, dpi, mp, pc, piece, unit, "
        "thousand, million, billion, lakh, crore",
    )
).union(CASE_SENSITIVE_UNITS)
# Any other letter that touches its number is a label: 12B, 4G, 32C, 30s.
_ATTACHED_LETTERS = frozenset("gmlhVW")
_IRREGULAR_PLURALS = {"inches": "inch", "feet": "foot"}
# Abbreviations that take a plural s. In other short units, such as "ms", the s is a part of the name.
_SHORT_PLURALS = frozenset(["lbs", "kgs", "kms", "cms", "gms", "hrs", "yrs", "wks", "mos", "yds", "pcs"])
_MIN_WORD_LENGTH = 3
# An unknown word after integers up to this is a rating or a class, such as "4 stars".
_MAX_RATING = 10
# The suffixes counted in a chunk. A column with more holds addresses or names.
_MAX_SUFFIX_COUNT = 20

_SPLIT_PATTERN = f"^(?P<number>[{NUMBER_CHARACTERS}]*)(?P<suffix>.*)$"
_CANDIDATE_REGEX = re.compile(rf"[{NUMBER_CHARACTERS}]*[0-9][{NUMBER_CHARACTERS}]*+(.+)")
_WORD_REGEX = re.compile(r"[^\W\d_]+(?:/[^\W\d_]+)?\.?")
_ASCII_LOWER_CASE = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def to_unit_key(suffix: str) -> str:
    """Return `suffix` in the singular and in ASCII lower case, with no final point. A single letter keeps its case."""
    suffix = suffix.removesuffix(".")
    if suffix in CASE_SENSITIVE_UNITS or (len(suffix) == 1 and suffix != "L"):
        return suffix
    key = suffix.translate(_ASCII_LOWER_CASE)
    if key in _SHORT_PLURALS or (len(key) > _MIN_WORD_LENGTH and key not in _KNOWN_UNITS and key != "inches"):
        return key.removesuffix("s")
    return _IRREGULAR_PLURALS.get(key, key)


def list_lower_case_spellings(unit: str) -> list[str]:
    """Return the lower-case suffixes that have the key of `unit`, or none if its case is significant."""
    key = to_unit_key(unit)
    if key in CASE_SENSITIVE_UNITS or (len(key) == 1 and key != "l"):
        return []
    stems = [key, f"{key}s", *_IRREGULAR_PLURALS]
    return [stem + point for stem in stems if to_unit_key(stem) == key for point in ("", ".")]


@dataclass
class UnitCounts:
    """Mergeable counts of the cells of a column that are a number and a possible unit.

    Attributes:
        suffix_counts: The cells with each suffix.
        examples: A cell for each unit key.
        proven_keys: The keys that are known units, or words whose numbers are measurements.
        plain_zero_count: The cells that are zero with no suffix, which is the same in every unit.
    """

    suffix_counts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    proven_keys: set[str] = field(default_factory=set)
    plain_zero_count: int = 0

    def merge(self, later: UnitCounts) -> None:
        """Add the counts of a later chunk in place."""
        self.suffix_counts += later.suffix_counts
        self.examples = later.examples | self.examples
        self.proven_keys |= later.proven_keys
        self.plain_zero_count += later.plain_zero_count

    def count_by_key(self) -> list[tuple[str, int]]:
        """Return each unit key with its cell count, the most frequent first."""
        key_counts = Counter[str]()
        for suffix, count in self.suffix_counts.items():
            key_counts[to_unit_key(suffix)] += count
        return sorted(key_counts.items(), key=lambda item: (-item[1], item[0]))

    def get_spelling(self, key: str) -> str:
        """Return the most frequent suffix that has `key`, or `key` if there is none."""
        suffixes = sorted(suffix for suffix in self.suffix_counts if to_unit_key(suffix) == key)
        return max(suffixes, key=self.suffix_counts.__getitem__, default=key)

    @property
    def has_known_unit(self) -> bool:
        """Whether one of the suffixes is certainly a unit."""
        return not self.proven_keys.isdisjoint(_KNOWN_UNITS)


def may_have_unit(cell: str) -> bool:
    """Return whether `cell` has digits followed by a known unit or by one word."""
    match = _CANDIDATE_REGEX.fullmatch(cell)
    return bool(match and (to_unit_key(match[1]) in _KNOWN_UNITS or _WORD_REGEX.fullmatch(match[1])))


def _split_cells(cells: Any) -> tuple[Any, Any]:
    """Return the leading number characters of trimmed Arrow strings, and their suffixes."""
    number_texts, suffixes = pc.extract_regex(cells, _SPLIT_PATTERN).flatten()
    return number_texts, suffixes


def count_units(cells: Any) -> UnitCounts:
    """Count the suffixes of trimmed Arrow strings. A currency is not one, since it is a part of a formatted number."""
    distinct_cells, cell_counts = cells.drop_null().value_counts().flatten()
    number_texts, suffixes = _split_cells(distinct_cells)
    values = pc.coalesce(*numbers.parse_with_each_mark(pc.utf8_trim_whitespace(number_texts)).values())
    table = pa.table(
        {
            "suffix": suffixes,
            "cell": distinct_cells,
            "count": cell_counts,
            "is_spaced": pc.match_substring_regex(number_texts, r"\p{Zs}$"),
            "has_fraction": pc.not_equal(values, pc.floor(values)),
            "is_large": pc.greater(pc.abs(values), _MAX_RATING),
        }
    ).filter(pc.and_(values.is_valid(), pc.not_equal(suffixes, "")))
    aggregations = [
        ("count", "sum"),
        ("cell", "max"),
        ("is_spaced", "all"),
        ("has_fraction", "any"),
        ("is_large", "any"),
    ]
    groups = table.group_by("suffix", use_threads=False).aggregate(aggregations)
    is_plain_zero = pc.and_(pc.equal(values, 0), pc.equal(suffixes, ""))
    counts = UnitCounts(plain_zero_count=pc.sum(cell_counts.filter(is_plain_zero), min_count=0).as_py())
    for group in groups.sort_by([("count_sum", "descending")])[:_MAX_SUFFIX_COUNT].to_pylist():
        suffix, example = group["suffix"], group["cell_max"]
        key = to_unit_key(suffix)
        is_word = group["is_spaced_all"] and bool(_WORD_REGEX.fullmatch(suffix))
        is_known = key in _KNOWN_UNITS and (len(key) > 1 or key in _ATTACHED_LETTERS or not key.isalpha() or is_word)
        if not (is_known or is_word) or numbers.find_decimal_marks(example):
            continue
        counts.suffix_counts[suffix] = group["count_sum"]
        counts.examples.setdefault(key, example)
        # A capitalized word after an integer may be a street.
        is_counted_noun = group["is_large_any"] and suffix.islower() and len(suffix) >= _MIN_WORD_LENGTH
        if is_known or group["has_fraction_any"] or is_counted_noun:
            counts.proven_keys.add(key)
    return counts


def strip_unit(cells: Any, key: str) -> Any:
    """Return trimmed Arrow strings without the unit `key`. Cells with another suffix are unchanged."""
    encoded = pc.dictionary_encode(cells)
    number_texts, suffixes = _split_cells(encoded.dictionary)
    spellings = [suffix for suffix in suffixes.drop_null().unique().to_pylist() if to_unit_key(suffix) == key]
    has_unit = pc.is_in(suffixes, pa.array(spellings, suffixes.type))
    return pc.if_else(has_unit, pc.utf8_trim_whitespace(number_texts), encoded.dictionary).take(encoded.indices)
