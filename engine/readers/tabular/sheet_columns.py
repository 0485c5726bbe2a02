"""Matching of a plant sheet's headers to the columns that phenomill interprets."""

import re
from dataclasses import dataclass
from difflib import SequenceMatcher

from .cells import split_annotation
from .dates import parse_date_order
from .table import Table

# Words that do not change what a column means, as in `Genotype name` and `Row no.`.
_QUALIFIER_PATTERN = "(?:id|name|code|label|number|num|nr|no)"
_MIN_TYPO_LENGTH = 8
_MIN_SIMILARITY = 0.85


@dataclass(frozen=True)
class _HeaderPatterns:
    equivalent: str  # A regex for unambiguous headers of the column, with separators removed.
    related: str  # A regex searched for in headers that possibly refer to the column.


# A header is assigned to the first column that it matches.
_HEADER_PATTERNS = {
    "treatment_start": _HeaderPatterns(
        r"(?:dateof)?(?:(?:treatment|trt)(?:start(?:ed|s)?|begin|onset)|start(?:date)?(?:of)?treatment)(?:date|on)?",
        r"(?:treatment|trt|stress|drought)_?(?:start|begin|onset|date|day)|date_(?:of_)?treatment|^start(?:_?date)?$",
    ),
    "genotype": _HeaderPatterns("genotypes?|geno|gtype", r"genotype|^(?:accession|variety|cultivar|line|ecotype)$"),
    "treatment": _HeaderPatterns("(?:treatments?|trt)(?:group|level|type)?", r"treatment|^(?:treat|condition)$"),
    "season": _HeaderPatterns("(?:growing)?seasons?", "season"),
    "replicate": _HeaderPatterns("replicates?|replication|repetition|repl?", "replicate"),
    "row": _HeaderPatterns("rows?", "^row$"),
    "column": _HeaderPatterns("columns?|col", "^col(?:umn)?$"),
    "position": _HeaderPatterns("(?:tray|pot)?(?:position|pos)(?:intray)?", "position"),
    "tray_id": _HeaderPatterns("trays?", "^tray$"),
    "experiment": _HeaderPatterns("experiments?|expt?", "experiment|^trial$"),
}
# These columns identify a plant and its captures, so their headers must match exactly.
IDENTITY_COLUMNS = ("experiment", "tray_id")


@dataclass(frozen=True)
class ColumnMatches:
    """`headers` maps each column to the header that contains it.

    `unused_headers` maps absent columns to similar headers.
    """

    headers: dict[str, str]
    unused_headers: dict[str, list[str]]


def match_columns(table: Table) -> ColumnMatches:
    """Find the header of each interpreted column.

    Args:
        table: The plant sheet.

    Returns:
        Exact matches, then equivalent spellings where only one header fits, and the similar headers that remain.
    """
    headers = {name: table.resolve_column(name) for name in _HEADER_PATTERNS if name in table}
    remaining_headers = [
        header for header in table.columns if header not in (*headers.values(), table.resolve_column("plant_id"))
    ]
    unused_headers = {}
    for name in _HEADER_PATTERNS:
        equivalent_headers = [header for header in remaining_headers if _is_equivalent(header, name)]
        related_headers = [
            header for header in remaining_headers if header in equivalent_headers or _is_related(header, name)
        ]
        remaining_headers = [header for header in remaining_headers if header not in related_headers]
        if name in headers or not related_headers:
            continue
        if len(equivalent_headers) == 1 and name not in IDENTITY_COLUMNS:
            headers[name] = equivalent_headers[0]
        else:
            unused_headers[name] = related_headers
    return ColumnMatches(headers, unused_headers)


def _is_equivalent(header: str, name: str) -> bool:
    stem, annotation = split_annotation(header)
    letters = re.sub(r"[\W_]", "", stem)
    is_match = re.fullmatch(f"(?:{_HEADER_PATTERNS[name].equivalent}){_QUALIFIER_PATTERN}?", letters)
    return bool(is_match or _is_typo(letters, name.replace("_", ""))) and _is_neutral_annotation(annotation, name)


def _is_neutral_annotation(annotation: str, name: str) -> bool:
    """Return whether `annotation` keeps the column's meaning, as in `Treatment (mM)` but not `Row (cm)`."""
    if re.fullmatch(rf"{_QUALIFIER_PATTERN}?\.?|#|optional|required", annotation):
        return True
    if name == "treatment_start":
        return annotation in ("date", "iso") or bool(parse_date_order(annotation))
    return name == "treatment" and (bool(re.search("[/%]", annotation)) or not re.search("[a-z]{5}", annotation))


def _is_typo(letters: str, expected: str) -> bool:
    """Return whether one letter after the first is added, missing, replaced, or swapped with the next."""
    if len(expected) < _MIN_TYPO_LENGTH or not letters.isalpha() or letters[0] != expected[0]:
        return False
    index = next((i for i, pair in enumerate(zip(letters, expected, strict=False)) if pair[0] != pair[1]), None)
    if index is None:
        return len(expected) - len(letters) == 1  # An added last letter, as in `treatment_b`, is a suffix.
    actual, expected = letters[index:], expected[index:]
    transposed_text = actual[1:2] + actual[0] + actual[2:]
    return expected in (actual[1:], transposed_text) or expected[1:] in (actual, actual[1:])


def _is_related(header: str, name: str) -> bool:
    stem = split_annotation(header)[0]
    if re.search(_HEADER_PATTERNS[name].related, stem) or _is_equivalent(stem, name):
        return True
    return SequenceMatcher(None, stem, name).ratio() >= _MIN_SIMILARITY
