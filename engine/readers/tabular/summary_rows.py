"""Detection of the totals, statistics and footers that spreadsheets add to a table's data rows."""

import re
from collections import Counter
from functools import cache

from .cells import NUMBER_PATTERN, SPREADSHEET_ERRORS, is_blank
from .workbook import NumberedRows

_AGGREGATE_WORDS = (
    r"(?:sub-? ?)?totals?|sum|summary|means?|averages?|avg|median|count|st(?:d|andard)?\.? ?(?:dev(?:iation)?|error)"
    r"|summe|gesamt(?:summe|ergebnis)?|mittelwert|anzahl|somme|moyenne|totaal|gemiddelde|totale|suma|promedio"
)
# Such as `Total`, `Grand total`, `Mean of controls`, `Total: 24` and `Total (n = 24)`, but not the id `Sum 1`.
_SUMMARY_LABEL_PATTERN = re.compile(rf"(?i)(?:\S+ )?(?:{_AGGREGATE_WORDS})\.?(?: [^\W\d_]+\.?)* ?(?:[:=(].*)?")
# These are also plausible ids, so they match only next to another summary row.
_SHORT_LABEL_PATTERN = re.compile(r"(?i)(?:n|sd|se|sem|std|cv|var|variance|min|max|minimum|maximum)\.?:?")
_QUANTITY_PATTERN = re.compile(r"(?i)n ?= ?\d+|[\d.,]+ ?%|[\d.,]+ [^\W\d]{3,}s")
_REMARK_PATTERN = re.compile(
    r"[#*†©]+\s.*|\*+[^\W\d].*|\(.* .*\)|[^\W\d][^:=]*(?::\s.*|:|=.*)|\d+ [^\W\d]{3,}s|\S+(?: \S+){2,}"
)


def is_summary_label(text: str) -> bool:
    """Test whether text is a label such as `Total` or `Mean`.

    Args:
        text: A cell or a plant id.

    Returns:
        True if it names an aggregate.
    """
    return bool(_SUMMARY_LABEL_PATTERN.fullmatch(text))


def find_summary_rows(rows: NumberedRows, key_index: int | None) -> set[int]:
    """Find the rows that describe the table instead of being one of its records.

    Args:
        rows: The line number and cells of each row below the header. No row is blank.
        key_index: The index of the column that is non-empty in every record, or None.

    Returns:
        Indexes into `rows`.
    """
    labels = [next((index, cell) for index, cell in enumerate(cells) if cell) for _, cells in rows]
    label_counts = Counter(labels)

    @cache
    def count_values(index: int) -> Counter[str]:
        return Counter(cells[index] for _, cells in rows if index < len(cells))

    def get_values(row: int) -> list[str]:
        return [cell for cell in rows[row][1][labels[row][0] + 1 :] if not is_blank(cell, is_label=False)]

    def is_aggregate(row: int, pattern: re.Pattern[str]) -> bool:
        label_index, label = labels[row]
        if not pattern.fullmatch(label):
            return False
        # A record shares its labels with other records. A remark beside a total, such as `all`, is unique.
        return all(
            _is_statistic(cell) or (pattern is _SUMMARY_LABEL_PATTERN and count_values(index)[cell] == 1)
            for index, cell in enumerate(rows[row][1])
            if index > label_index and not is_blank(cell, is_label=False)
        )

    def is_keyless(row: int) -> bool:
        cells = rows[row][1]
        return key_index is not None and (key_index == labels[row][0] or not any(cells[key_index : key_index + 1]))

    @cache
    def get_record_word_counts(index: int) -> set[int]:
        records = (cells for _, cells in rows if index < len(cells) and sum(map(bool, cells)) > 1)
        return {len(cells[index].split()) for cells in records}

    def is_remark(row: int) -> bool:
        index, label = labels[row]
        if label.endswith(":"):
            return not all(value.endswith(":") for value in count_values(index))
        if get_values(row) or not _REMARK_PATTERN.fullmatch(label):
            return False
        # A multi-word label is an id if a record has the same word count in that column.
        if word_counts := get_record_word_counts(index):
            return len(label.split()) not in word_counts or label[0] in "#*"
        return len(label.split()) > len(labels[0][1].split()) + 1 or ": " in label

    # Outside the key column, `Average` may be a class label, so it matches only if it is unique and in the footer.
    summary_rows = {row for row in range(len(rows)) if is_aggregate(row, _SUMMARY_LABEL_PATTERN) and is_keyless(row)}
    summary_rows |= {row for row, (_, label) in enumerate(labels) if label.startswith("# ") and not get_values(row)}
    footer_rows, short_label_rows = set(), set()
    for row in range(len(rows) - 1, 0, -1):
        is_unique = label_counts[labels[row]] == 1
        if row in summary_rows or (is_unique and is_aggregate(row, _SUMMARY_LABEL_PATTERN)) or is_remark(row):
            footer_rows.add(row)
        elif is_unique and is_aggregate(row, _SHORT_LABEL_PATTERN):
            short_label_rows.add(row)
        else:
            break
    aggregate_rows = [row for row in footer_rows if is_summary_label(labels[row][1])]
    # A single id such as `N` may be the last record above a total.
    short_label_rows = {
        row for row in short_label_rows if aggregate_rows and (row > min(aggregate_rows) or len(short_label_rows) > 1)
    }
    return summary_rows | footer_rows | short_label_rows


def _is_statistic(cell: str) -> bool:
    return bool(NUMBER_PATTERN.fullmatch(cell) or _QUANTITY_PATTERN.fullmatch(cell) or cell in SPREADSHEET_ERRORS)
