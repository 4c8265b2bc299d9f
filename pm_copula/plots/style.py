"""What all figures share: panels, colours, and text that is shown as it was written."""

from collections.abc import Iterable, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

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
    if isinstance(name, np.datetime64):
        name = np.datetime_as_string(name, unit="auto")
    text, half = str(name), longest // 2
    return text if len(text) <= longest else f"{text[: half - 1]}…{text[-half:]}"


def name_axes(ax: Axes, x: str, y: str) -> None:
    """Label both axes."""
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)


def name_ticks(
    axis: Axis, names: Iterable[Any], small: bool = False, most: int = MAX_TICKS
) -> None:
    """Name the positions 0, 1, ..., or ``most`` of them; a ``small`` panel gets less text."""
    texts = [shown(name, 14 if small else 30) for name in names]
    positions = range(0, len(texts), -(-len(texts) // most))
    texts = [texts[position] for position in positions]
    crowded = axis is axis.axes.xaxis and len(texts) * max(map(len, texts)) > (16 if small else 50)
    slant: dict[str, Any] = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
    )
    font: dict[str, Any] = {"fontsize": "x-small"} if len(texts) > (5 if small else 15) else {}
    axis.set_ticks(positions, texts, **(LITERAL | slant | font))


def key(color: str = INK, **style: Any) -> Line2D:
    """Return a line that is only for a legend."""
    return Line2D([], [], color=color, **style)


def legend(owner: Any, entries: Sequence[tuple[Any, Any]], **options: Any) -> None:
    """Add a legend of ``(artist, name)`` pairs, by default to the right of the axes."""
    beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": 1 + len(entries) // 17}
    # Names are set afterwards, as Matplotlib may drop those that start with an underscore.
    handles, blanks = [artist for artist, _ in entries], [" "] * len(entries)
    box = owner.legend(handles, blanks, frameon=False, fontsize="small", **(options or beside))
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=shown(name), **LITERAL)


def diagonal(ax: Axes, low: float = 0) -> Line2D:
    """Draw the line on which both axes agree, from ``low`` to 1."""
    return ax.plot([low, 1], [low, 1], color=INK, linestyle=":", linewidth=1, zorder=1)[0]


def heatmap(ax: Axes, values: np.ndarray, what: str, top: float, form: str, **options: Any) -> None:
    """Show a matrix from 0 to ``top``, and write the values in the cells where they fit."""
    options = {"aspect": "auto", "origin": "upper", "interpolation": "nearest"} | options
    image = ax.imshow(values, cmap="Blues", vmin=0, vmax=top, **options)
    ax.figure.colorbar(image, ax=ax, label=what)
    ax.grid(False)
    if max(values.shape) <= 12:
        for row, column in np.argwhere(np.isfinite(values)):
            value = values[row, column]
            ink = "white" if value > 0.6 * top else "black"
            text = format(value, form)
            ax.text(column, row, text, color=ink, ha="center", va="center", fontsize="small")
