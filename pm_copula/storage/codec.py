"""Fitted state as a plain description, and back.

A description is made of None, text, numbers, arrays, lists, and ``{tag: parts}``. The parts are a
list for one of ``VALUES``, and a dict of fields for a record.
"""

import datetime
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

# What builds each record from its fields, by its tag.
Types = Mapping[str, Callable[..., Any]]

# Values that may be labels, levels or column names: how each is taken apart and put together.
VALUES: dict[str, tuple[type, Callable[[Any], list], Callable[..., Any]]] = {
    "timestamp": (
        datetime.datetime,
        lambda v: [v.isoformat(), v.tzinfo and zone_name(v.tzinfo)],
        lambda text, zone: pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text),
    ),
    "date": (datetime.date, lambda v: [v.isoformat()], datetime.date.fromisoformat),
    "time": (datetime.time, lambda v: [v.isoformat()], datetime.time.fromisoformat),
    "duration": (datetime.timedelta, lambda v: [str(pd.Timedelta(v))], pd.Timedelta),
    "period": (pd.Period, lambda v: [str(v), v.freqstr], pd.Period),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
    "decimal": (Decimal, lambda v: [str(v)], Decimal),
    "bytes": (bytes, lambda v: [v.hex()], bytes.fromhex),
    "tuple": (tuple, list, lambda *items: items),
    "dict": (dict, lambda v: [list(item) for item in v.items()], lambda *items: dict(items)),
}


def zone_name(zone: datetime.tzinfo) -> str:
    """Name a time zone of any library so that pandas reads it back, on any machine."""
    if path := getattr(zone, "_filename", None):  # dateutil keeps the file that it read
        return "dateutil/" + path.rpartition("zoneinfo/")[2]
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):  # zoneinfo's and pytz's
        return name
    offset = zone.utcoffset(None)
    if offset is None:
        raise TypeError(f"The time zone {zone!r} has no name. Convert to one that has, or to UTC.")
    return str(datetime.timezone(offset)).replace("UTC+", "+").replace("UTC-", "-")


def describe(value: Any, types: Types) -> Any:
    """Return the plain description of a value whose records are among ``types``."""
    tags = {kind: tag for tag, kind in types.items()}

    def plain(item: Any) -> Any:
        item = item.item() if isinstance(item, np.generic) else item
        if item is None or isinstance(item, str | int | float):
            return item
        if isinstance(item, list):
            return [plain(part) for part in item]
        if isinstance(item, np.ndarray | pd.Series | pd.DataFrame):
            return np.asarray(item)
        if is_dataclass(item) and type(item) in tags:
            parts = {field.name: plain(getattr(item, field.name)) for field in fields(item)}
            return {tags[type(item)]: parts}
        for tag, (kind, take_apart, _) in VALUES.items():
            if isinstance(item, kind):
                return {tag: plain(take_apart(item))}
        raise TypeError(
            f"{item!r} cannot be stored. Names, levels and options must be text, numbers or dates."
        )

    return plain(value)


def build(description: Any, types: Types) -> Any:
    """Undo ``describe``. No record but those of ``types`` is ever built."""
    if isinstance(description, list):
        return [build(part, types) for part in description]
    if not isinstance(description, dict):
        return description
    [(tag, parts)] = description.items()
    if isinstance(parts, list):
        _, _, put_together = VALUES[tag]
        return put_together(*build(parts, types))
    return types[tag](**{name: build(part, types) for name, part in parts.items()})
