"""Every difference between PyMC 5 and 6, and between ArviZ 0 and 1.

Imports are local, because the closed forms use this module and must not load PyMC.
"""

from functools import cache
from importlib.metadata import version
from typing import Any


@cache
def major_version(package: str) -> int:
    """Return the major version of an installed package, without importing it."""
    return int(version(package).partition(".")[0])


def arviz_object(groups: dict[str, Any]) -> Any:
    """Join datasets into the container that ``pm.sample`` returns in this environment."""
    if major_version("arviz") >= 1:
        from xarray import DataTree

        return DataTree.from_dict(groups)
    from arviz import InferenceData

    return InferenceData(**groups)


def arviz_groups(result: Any) -> dict[str, Any]:
    """Split an ArviZ object into its datasets."""
    if hasattr(result, "children"):
        return {name: node.to_dataset() for name, node in result.children.items()}
    return {name: result[name] for name in result.groups()}


def draw_with_next_rng(random_op: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any]:
    """Call one of ``pytensor.tensor.random``'s ops and return ``(next_rng, draw)``."""
    if major_version("pymc") >= 6:
        return random_op(*args, return_next_rng=True, **kwargs)
    next_rng, draw = random_op(*args, **kwargs).owner.outputs
    return next_rng, draw
