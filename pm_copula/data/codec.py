"""Fitted state as JSON and arrays. Decoding builds only the types that the caller lists."""

import datetime
from collections.abc import Callable, Iterable
from dataclasses import fields, is_dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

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


def zone_name(zone: Any) -> str:
    """Name a time zone so that pandas reads it back."""
    return str(zone).replace("UTC+", "+").replace("UTC-", "-")


def encode(value: Any, store: Callable[[np.ndarray], Any]) -> Any:
    """Turn a value into JSON's types; ``store`` gives what stands for an array."""
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list):
        return [encode(item, store) for item in value]
    if isinstance(value, np.ndarray | pd.Series | pd.DataFrame):
        return {"array": store(np.asarray(value))}
    if is_dataclass(value):
        parts = {field.name: encode(getattr(value, field.name), store) for field in fields(value)}
        return {type(value).__name__: parts}
    for tag, (kind, take_apart, _) in VALUES.items():
        if isinstance(value, kind):
            return {tag: encode(take_apart(value), store)}
    raise TypeError(
        f"{value!r} cannot be stored. Names, levels and options must be text, numbers or dates."
    )


def decode(value: Any, fetch: Callable[[Any], np.ndarray], types: Iterable[type]) -> Any:
    """Undo ``encode``."""
    known = {kind.__name__: kind for kind in types}

    def build(item: Any) -> Any:
        if isinstance(item, list):
            return [build(part) for part in item]
        if not isinstance(item, dict):
            return item
        [(tag, parts)] = item.items()
        if tag == "array":
            return fetch(parts)
        if tag in VALUES:
            return VALUES[tag][2](*build(parts))
        return known[tag](**{name: build(part) for name, part in parts.items()})

    return build(value)
