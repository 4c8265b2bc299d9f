"""Checks that a column of text really is a set of categories."""

import re
import unicodedata
from collections.abc import Hashable, Iterable
from typing import Any

import pandas as pd

from pm_copula.data.limits import MAX_UNDECLARED_LEVELS

NUMBER = re.compile(r"[\s(<>~+\-−$€£]*\d[\d\s.,'’_]*([eE][+-]?\d+)?[\s)%$€£]*|\s*[+-]?[.,]\d+\s*")
WITH_UNIT = re.compile(r"\s*[+-]?\d[\d.,]*\s*\D{1,6}")
DATE = re.compile(r"\s*\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}([ T].*)?")
IDENTIFIER_NAME = re.compile(
    r".*[a-z]I[dD]|(?i:(.*[_ .])?id|unnamed: \d+|index|row_?(id|names?|number))"
)
MISSING_MARKS = {"?", ".", "-", "--", "–", "—", "n/a", "#n/a", "nan", "null", "<na>"}


def spelling(level: Any) -> Any:
    """Reduce text to what is left when case, spacing and a final full stop are ignored."""
    if not isinstance(level, str):
        return level
    visible = "".join(
        c for c in unicodedata.normalize("NFKC", level) if c.isprintable() or c.isspace()
    )
    words = " ".join(visible.split()).casefold()
    return words.rstrip(".") or words


def check_spelling(name: Hashable, levels: Iterable[Any]) -> None:
    """Refuse levels that differ only in case or spaces."""
    seen: dict[Any, Any] = {}
    for level in levels:
        if seen.setdefault(spelling(level), level) != level:
            raise ValueError(
                f"Column {name!r} holds both {seen[spelling(level)]!r} and {level!r}, which differ "
                "only in case, spaces or form. Make them the same, or use the categorical dtype if "
                "they are different."
            )
    if marks := [level for key, level in seen.items() if key in MISSING_MARKS]:
        raise ValueError(
            f"Column {name!r} holds {marks[0]!r}, which looks like a mark for a missing value. "
            "Read it as missing (na_values=), or use the categorical dtype if it is a level."
        )


def check_no_total(name: Hashable, counts: pd.Series) -> None:
    """Refuse a spreadsheet's summary row."""
    for level in counts.index[counts.to_numpy() == 1]:
        if spelling(level) in ("total", "totals", "sum", "grand total"):
            raise ValueError(
                f"Column {name!r} has a {level!r} row, which looks like a sum. Drop it."
            )


def check_categories(name: Hashable, counts: pd.Series) -> None:
    """Refuse text that is really numbers, dates or identifiers, given the counts of its values."""
    declare = f"or declare it with kinds={{{name!r}: 'categorical'}}"
    sample = counts.iloc[:1000]
    for pattern, what, remedy in (
        (DATE, "dates", "Convert it with pandas.to_datetime"),
        (NUMBER, "numbers", "Convert it to numbers (see decimal=, thousands= and na_values=)"),
    ):
        matches = [pattern.fullmatch(str(level)) is not None for level in sample.index]
        plain = [level for level in sample.index[matches] if str(level).lstrip()[0] not in "<>"]
        if sample[plain].sum() >= sample.sum() / 2 or len(plain) > max(2, len(sample) / 2):
            strays = sample.index[[not match for match in matches]][:3].tolist()
            beside = f", beside {strays}" if strays else ""
            raise ValueError(
                f"Column {name!r} holds {what} as text, such as {plain[0]!r}{beside}. "
                f"{remedy}, {declare}."
            )
    distinct, rows = len(counts), counts.sum()
    if distinct > MAX_UNDECLARED_LEVELS or (distinct >= 10 and distinct > 0.6 * rows):
        if all(WITH_UNIT.fullmatch(str(level)) for level in counts.index[:10]):
            raise ValueError(
                f"Column {name!r} holds numbers with units as text, such as {counts.index[0]!r}. "
                "Remove the units and convert it to numbers."
            )
        raise ValueError(
            f"Column {name!r} has {distinct} different values in {rows} rows, such as "
            f"{counts.index[0]!r}, so it looks like an identifier or free text. Drop it, {declare}."
        )


def check_row_number(name: Hashable, values: pd.Series) -> None:
    """Refuse a column of distinct whole numbers that is named as an identifier."""
    if IDENTIFIER_NAME.fullmatch(str(name)):
        values = values.dropna()
        if len(values) >= 10 and values.is_unique and (values % 1 == 0).all():
            raise ValueError(
                f"Column {name!r} looks like an identifier. Drop it, make it the index, or declare "
                f"it with kinds={{{name!r}: 'continuous'}}."
            )
