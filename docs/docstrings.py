"""Turn the reStructuredText in the docstrings into Markdown, for the API reference.

Formulas become MathML, which browsers draw without fetching a script.
"""

import re
from typing import Any

import griffe
from latex2mathml.converter import convert

DISPLAY = re.compile(r"^\.\. math::\n\n((?: +.*\n?)+)", re.MULTILINE)
INLINE = re.compile(r":math:`([^`]+)`")
TABLE = re.compile(r"^(=+ +)=+\n(.*?)\n=+ +=+$", re.MULTILINE | re.DOTALL)


def table(match: re.Match) -> str:
    """Write a table of two columns as a list."""
    width, rows = len(match[1]), re.sub(r"\n +", " ", match[2]).splitlines()
    return "\n".join(f"- **{row[:width].strip()}**: {row[width:]}" for row in rows)


class Markdown(griffe.Extension):
    """Rewrite each docstring as it is loaded."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        """Convert tables and formulas."""
        if obj.docstring:
            text = TABLE.sub(table, obj.docstring.value)
            text = DISPLAY.sub(lambda match: convert(match[1], display="block") + "\n", text)
            obj.docstring.value = INLINE.sub(lambda match: convert(match[1]), text)
