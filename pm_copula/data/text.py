"""The spelling of levels, and checks that a column really holds what it seems to."""

import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import pandas as pd
from pandas.api.types import infer_dtype

from pm_copula.data.limits import MAX_LEVELS, MAX_UNDECLARED_LEVELS

NUMBER = re.compile(r"[\s(<>~+\-−$€£]*\d[\d\s.,'’_]*([eE][+-]?\d+)?[\s)%$€£]*|\s*[+-]?[.,]\d+\s*")
WITH_UNIT = re.compile(r"\s*[+-]?\d[\d.,]*\s*\D{1,6}")
DATE = re.compile(r"\s*\d{1,4}[-/.]\w{1,3}[-/.]\d{1,4}([ T].*)?")
IDENTIFIER_NAME = re.compile(
    r".*[a-z]I[dD]|(?i:(.*[_ .])?id|unnamed: \d+|index|row_?(id|names?|number))"
)
MISSING_MARKS = {"?", ".", "-", "--", "–", "—", "n/a", "#n/a", "nan", "null", "<na>"}
TOTALS = {"total", "totals", "sum", "grand total"}
# The zero-width space and the byte-order mark, which Python does not count as spaces.
INVISIBLE = dict.fromkeys([0x200B, 0xFEFF])
# Fewer different values than this say nothing of being identifiers.
LEAST_IDENTIFIERS = 10
# Categories repeat. Text with more different values than this share of its rows is something else.
MAX_DISTINCT_SHARE = 0.6
STRAYS_SHOWN = 3


def normal_form(level: Any) -> Any:
    """Reduce text to what is left when surrounding spaces and its Unicode form are ignored."""
    if not isinstance(level, str):
        return level
    return unicodedata.normalize("NFKC", level).translate(INVISIBLE).strip()


def is_blank(level: Any) -> bool:
    """Tell whether a value is text with nothing to see."""
    return isinstance(level, str) and not normal_form(level)


def spelling(level: Any) -> Any:
    """Reduce text to what is left when case, spacing and a final full stop are ignored too."""
    if not isinstance(level, str):
        return level
    visible = "".join(c for c in normal_form(level) if c.isprintable() or c.isspace())
    words = " ".join(visible.split()).casefold()
    return words.rstrip(".") or words


def in_commonest_spelling(counts: pd.Series) -> pd.Series:
    """Join the counts of levels that have one normal form."""

    def preference(level: str) -> tuple:
        return -rows[level], level != normal_form(level), level

    rows = {level: count for level, count in counts.items() if isinstance(level, str)}
    return respelled(counts, sorted(rows, key=preference), keep=False)


def respelled(counts: pd.Series, spellings: Sequence[Any], keep: bool = True) -> pd.Series:
    """Count each level under the first of ``spellings`` that is like it.

    With ``keep``, a level that is itself among them stays as it is.
    """
    first_alike = {normal_form(level): level for level in reversed(spellings)}
    kept = set(spellings) if keep else set()
    joined: Counter = Counter()
    for level, count in counts.items():
        joined[level if level in kept else first_alike.get(normal_form(level), level)] += count
    return pd.Series(list(joined.values()), pd.Index(list(joined), tupleize_cols=False))


def check_levels(name: Hashable, counts: pd.Series) -> None:
    """Refuse levels that are probably slips, given their counts."""
    check_spelling(name, counts.index)
    for level in counts.index[counts.to_numpy() == 1]:
        if spelling(level) in TOTALS:
            raise ValueError(
                f"Column {name!r} has a {level!r} row, which looks like a sum. Drop it."
            )


def check_spelling(name: Hashable, levels: Iterable[Any]) -> None:
    """Refuse levels that differ only in case or punctuation, and marks for missing values."""
    seen: dict[Any, Any] = {}
    for level in levels:
        if seen.setdefault(spelling(level), level) != level:
            raise ValueError(
                f"Column {name!r} holds both {seen[spelling(level)]!r} and {level!r}, which differ "
                "only in case, spacing or a full stop. Make them the same, or use the categorical "
                "dtype if they are different."
            )
    if marks := [level for key, level in seen.items() if key in MISSING_MARKS]:
        raise ValueError(
            f"Column {name!r} holds {marks[0]!r}, which looks like a mark for a missing value. "
            "Read it as missing (na_values=), or use the categorical dtype if it is a level."
        )


def check_categories(name: Hashable, counts: pd.Series) -> None:
    """Refuse text that is really numbers, dates or identifiers, given the counts of its values."""
    declare = f"or declare it with kinds={{{name!r}: 'categorical'}}"
    some = counts.iloc[:MAX_LEVELS]
    for pattern, what, remedy in (
        (DATE, "dates", "Convert it with pandas.to_datetime"),
        (NUMBER, "numbers", "Convert it to numbers (see decimal=, thousands= and na_values=)"),
    ):
        matches = [pattern.fullmatch(str(level)) is not None for level in some.index]
        # Bands such as "<20" and ">65" are categories.
        plain = [level for level in some.index[matches] if str(level).lstrip()[0] not in "<>"]
        most_rows = some[plain].sum() >= some.sum() / 2
        most_levels = len(plain) > max(2, len(some) / 2)
        if most_rows or most_levels:
            strays = stray_levels(counts.index, pattern)
            beside = f", beside {strays}" if strays else ""
            raise ValueError(
                f"Column {name!r} holds {what} as text, such as {plain[0]!r}{beside}. "
                f"{remedy}, {declare}."
            )
    distinct = len(counts)
    rows = counts.sum()
    seldom_repeats = distinct >= LEAST_IDENTIFIERS and distinct > MAX_DISTINCT_SHARE * rows
    if distinct > MAX_UNDECLARED_LEVELS or seldom_repeats:
        if all(WITH_UNIT.fullmatch(str(level)) for level in counts.index[:LEAST_IDENTIFIERS]):
            raise ValueError(
                f"Column {name!r} holds numbers with units as text, such as {counts.index[0]!r}. "
                "Remove the units and convert it to numbers."
            )
        raise ValueError(
            f"Column {name!r} has {distinct} different values in {rows} rows, such as "
            f"{counts.index[0]!r}, so it looks like an identifier or free text. Drop it, {declare}."
        )


def stray_levels(levels: pd.Index, pattern: re.Pattern = NUMBER) -> list[Any]:
    """Return the first few levels that keep a column from being numbers, or dates."""
    words = pd.Series([str(level) for level in levels], dtype=object)
    fits = pd.to_numeric(words, errors="coerce").notna()
    # Among plain numbers, "1,5" and "<0.1" are strays too.
    if pattern is not NUMBER or fits.mean() <= 0.5:
        fits = words.map(pattern.fullmatch).notna()
    return levels[~fits.to_numpy()][:STRAYS_SHOWN].tolist()


def is_identifier_name(name: Hashable) -> bool:
    """Tell whether a column is named as identifiers and row numbers are."""
    return IDENTIFIER_NAME.fullmatch(str(name)) is not None


def check_row_number(name: Hashable, values: pd.Series) -> None:
    """Refuse a column of distinct whole numbers that is named as an identifier."""
    if not is_identifier_name(name):
        return
    values = pd.Series(values.dropna().tolist())
    if len(values) >= LEAST_IDENTIFIERS and values.is_unique and (values % 1 == 0).all():
        raise ValueError(
            f"Column {name!r} looks like an identifier. Drop it, make it the index, or declare "
            f"it with kinds={{{name!r}: 'continuous'}}."
        )


def check_target(target: pd.Series) -> None:
    """Refuse a target of words, which is a label for a classifier."""
    start = target.dropna().head(MAX_UNDECLARED_LEVELS)
    words = infer_dtype(start) in ("string", "categorical", "boolean")
    if words and start.astype(str).str.fullmatch(r"\D+").all():
        raise ValueError(
            f"The target {target.name!r} must hold numbers, but it has values such as "
            f"{start.iloc[0]!r}. For classes, use a classifier."
        )
