"""The rules of the layout that docs/contributing.md states."""

import ast
import re
import sys
import tomllib
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TREES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in (ROOT / "pm_copula").rglob("*.py")
}
# What each folder may import, beside the closed forms.
BUILT_ON = {
    "storage": (),
    "data": ("storage",),
    "distributions": ("data",),
    "rules": ("data", "models.density"),
    "models": ("data", "distributions", "rules", "storage"),
}
# The modules of `storage/` that turn earlier records into the models' types, and so import those.
EARLIER = "_of_format_2"


def imports(module):
    """Yield every module that this one imports, also inside functions."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                yield inner if inner in TREES else node.module


def test_no_module_imports_itself_through_others():
    graph = {module: set(imports(module)) & set(TREES) for module in TREES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(TREES)


def test_the_closed_forms_know_only_arrays():
    allowed = ("pm_copula.closed_form", "pm_copula._compat")
    for module in (name for name in TREES if name.startswith("pm_copula.closed_form")):
        for name in imports(module):
            assert not name.startswith(("pandas", "xarray", "pymc", "pytensor", "arviz")), module
            assert name.startswith(allowed) or not name.startswith("pm_copula"), module


@pytest.mark.parametrize(("layer", "allowed"), BUILT_ON.items())
def test_a_layer_imports_only_those_below_it(layer, allowed):
    own = tuple(f"pm_copula.{name}" for name in (layer, "_compat", "closed_form", *allowed))
    modules = [name for name in TREES if name.startswith(own[0]) and not name.endswith(EARLIER)]
    assert modules
    for module in modules:
        inner = [name for name in imports(module) if name.startswith("pm_copula.")]
        assert [name for name in inner if not name.startswith(own)] == [], module


def test_few_modules_know_of_earlier_formats():
    knowing = {m for m in TREES if any(name.endswith(EARLIER) for name in imports(m))}
    others = {module for module in knowing if not module.endswith(EARLIER)}
    assert others <= {
        f"pm_copula.models.{m}" for m in ("loading", "stored_types", "mixtures.in_pymc")
    }


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    declared = {re.match(r"[\w-]+", line)[0].replace("-", "_") for line in project["dependencies"]}
    imported = {name.partition(".")[0] for module in TREES for name in imports(module)}
    optional = {"dask", "jax", "pyvinecopulib", "sklearn"}
    assert imported - declared - sys.stdlib_module_names == {"pm_copula", *optional}


def test_a_name_means_one_class():
    names = Counter(
        node.name
        for module, tree in TREES.items()
        for node in tree.body
        # The adapters' names are those that scikit-learn's users expect.
        if isinstance(node, ast.ClassDef) and module != "pm_copula.sklearn"
    )
    assert [name for name, count in names.items() if count > 1 and name[0] != "_"] == []
