"""What all figures share: panels, colours, and text that is shown as it was written."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

# Petroff's ten colours, chosen to stay apart under the common colour-vision deficiencies.
COLOURS = (
    *("#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6"),
    *("#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd"),
)
MARKERS = "os^DvP<X>*"
LINES = ("-", "--", "-.")
MAX_STYLES = len(COLOURS) * len(LINES)
INK = "#333333"
MAX_TICKS = 30
LEGEND_ROWS = 16
LETTER_INCHES = 0.075
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}


def colour(k: int) -> str:
    """Return the colour of series ``k``."""
    return COLOURS[k % len(COLOURS)]


def point_style(k: int) -> dict[str, Any]:
    """Return a colour and a marker; no two of the first ``MAX_STYLES`` share both."""
    return {"color": colour(k), "marker": MARKERS[(k + k // len(COLOURS)) % len(MARKERS)]}


def line_style(k: int) -> dict[str, Any]:
    """Return a colour and dashes; no two of the first ``MAX_STYLES`` share both."""
    return {"color": colour(k), "linestyle": LINES[k // 5 % len(LINES)]}


def panel(ax: Axes | None, size: tuple[float, float] = (6.4, 4.2)) -> tuple[Figure, Axes]:
    """Return the user's axes, or new ones, with the whole figure that holds them."""
    if ax is None:
        return plt.subplots(figsize=size, layout="constrained")
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one Matplotlib Axes, not {type(ax).__name__}.")
    return ax.figure.figure, ax


def shown(name: Any, longest: int = 40) -> str:
    """Return a name as text, without its middle if it would crowd the plot out."""
    text, half = _text(name), longest // 2
    return text if len(text) <= longest else f"{text[: half - 1]}…{text[-half:]}"


def shown_apart(names: Iterable[Any], longest: int = 40) -> list[str]:
    """Shorten names; those that would look alike show where they differ, or else stay whole."""
    texts, part = [_text(name) for name in names], longest // 2 - 1
    short = {text: shown(text, longest) for text in texts}
    for group in _alike(short):
        differs = [len(set(letters)) > 1 for letters in zip_longest(*group)]
        start = differs.index(True) - part // 3
        short |= {text: f"{text[:part]}…{text[start : start + part]}…" for text in group}
    short |= {text: text for group in _alike(short) for text in group}
    return [short[text] for text in texts]


def _alike(short: dict[str, str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for text, cut in short.items():
        groups.setdefault(cut, []).append(text)
    return [group for group in groups.values() if len(group) > 1]


def _text(name: Any) -> str:
    return str(np.datetime_as_string(name, "auto") if isinstance(name, np.datetime64) else name)


def room(names: Iterable[Any], longest: int = 30) -> float:
    """Return about how many inches the longest of these names takes."""
    return LETTER_INCHES * max((len(shown(name, longest)) for name in names), default=0)


def legend_room(names: Sequence[Any]) -> float:
    """Return about how many inches a legend of these names takes beside the axes."""
    return (0.5 + room(names, 40)) * -(-len(names) // LEGEND_ROWS)


def title(ax: Axes, *lines: Sequence[str]) -> None:
    """Set a title from lines of phrases; a line too long for a panel breaks at its phrases."""
    text = "\n".join((" " if len("".join(line)) < 40 else "\n").join(line) for line in lines)
    ax.set_title(text, fontsize="medium", **LITERAL)


def name_axes(ax: Axes, x: str, y: str) -> None:
    """Label both axes."""
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)


def name_ticks(
    axis: Axis, names: Iterable[Any], small: bool = False, most: int = MAX_TICKS
) -> None:
    """Name the positions 0, 1, ..., or ``most`` of them; a ``small`` panel gets less text."""
    texts = shown_apart(names, 14 if small else 30)
    positions = range(0, len(texts), -(-len(texts) // most))
    texts = [texts[position] for position in positions]
    crowded = axis is axis.axes.xaxis and len(texts) * max(map(len, texts)) > (16 if small else 50)
    # Slanted names overhang their panel, which pushes a grid of small ones apart.
    turn = {"rotation": 90, "va": "center"} if small else {"rotation": 45}
    slant: dict[str, Any] = {**turn, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    font: dict[str, Any] = {"fontsize": "x-small"} if len(texts) > (5 if small else 15) else {}
    axis.set_ticks(positions, texts, **(LITERAL | slant | font))


def key(color: str = INK, **style: Any) -> Line2D:
    """Return a line that is only for a legend."""
    return Line2D([], [], color=color, **style)


def legend(owner: Any, entries: Sequence[tuple[Any, Any]], **options: Any) -> None:
    """Add a legend of ``(artist, name)`` pairs, to the right of the axes unless given a ``loc``."""
    if "loc" not in options:
        columns = -(-len(entries) // LEGEND_ROWS)
        options |= {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": columns}
    handles, names = zip(*entries, strict=True)
    # Names are set afterwards, as Matplotlib may drop those that start with an underscore.
    box = owner.legend(handles, [" "] * len(names), frameon=False, fontsize="small", **options)
    box.get_title().set(fontsize="small", **LITERAL)
    for text, name in zip(box.get_texts(), shown_apart(names), strict=True):
        text.set(text=name, **LITERAL)


def diagonal(ax: Axes, low: float = 0) -> Line2D:
    """Draw the line on which both axes agree, from ``low`` to 1."""
    return ax.plot([low, 1], [low, 1], color=INK, linestyle=":", linewidth=1, zorder=1)[0]


def heatmap(ax: Axes, values: np.ndarray, what: str, top: float, form: str, **options: Any) -> None:
    """Show a matrix from 0 to ``top``, and write the values in the cells where they fit."""
    options = {"aspect": "auto", "origin": "upper", "interpolation": "nearest"} | options
    image = ax.imshow(values, cmap="Blues", vmin=0, vmax=top, **options)
    ticks = MaxNLocator(6, steps=[1, 2, 5, 10], integer=form == "d")
    ax.figure.colorbar(image, ax=ax, label=what, ticks=ticks)
    ax.grid(False)
    if max(values.shape) <= 12:
        for row, column in np.argwhere(np.isfinite(values)):
            value = values[row, column]
            ink = "white" if value > 0.6 * top else "black"
            text = format(value, form)
            ax.text(column, row, text, color=ink, ha="center", va="center", fontsize="small")


def class_matrix(ax: Axes | None, classes: np.ndarray, x: str, y: str) -> tuple[Figure, Axes]:
    """Return a panel with the classes along both axes."""
    side, names = float(np.clip(0.45 * len(classes), 3.6, 5.4)), room(classes)
    fig, ax = panel(ax, (side + 1.6 + names, side + 0.6 + 0.7 * names))
    for axis in (ax.xaxis, ax.yaxis):
        name_ticks(axis, classes)
    name_axes(ax, x, y)
    return fig, ax
