"""Bring the plain description in an earlier format up to the present one.

Each format has one function that turns its description into that of the next. They name no class,
so the code can be renamed and moved without touching them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

FORMAT = 3

Fields = dict[str, Any]


def check_readable(what: str, version: int) -> None:
    """Refuse a format that a later release wrote."""
    if version > FORMAT:
        raise ValueError(
            f"{what} has format {version}, and this release of pm_copula reads up to format "
            f"{FORMAT}. Upgrade pm_copula to open it."
        )


def migrated(description: Any, version: int) -> Any:
    """Return a description of format ``version`` as one of the present format."""
    for earlier in range(version, FORMAT):
        description = MIGRATIONS[earlier](description)
    return description


# Format 1 tagged each record with the name that its class had in version 0.1.0.
TAGS_OF_1 = {
    "Basis": "basis",
    "ClassNoise": "class_noise",
    "Coding": "level_coding",
    "Column": "column",
    "ConjugatePrior": "conjugate_prior",
    "CopulaFit": "yada_fit",
    "Copulas": "class_copulas",
    "Curve": "curve",
    "Design": "design",
    "Discriminant": "tuned_copulas",
    "Estimate": "estimate",
    "Layout": "layout",
    "LinearFit": "linear_fit",
    "Marginals": "class_marginals",
    "Moments": "moments",
    "Posterior": "normal_wishart",
    "Reference": "reference",
    "Schema": "schema",
    "Shrinkage": "default_prior",
    "Tally": "tally",
    "Warp": "warp",
}
MODELS_OF_1 = {
    "YADA": "yada",
    "MBIClassifier": "mbi_classifier",
    "MBIRegressor": "mbi_regressor",
    "CopulaClassifier": "copula_classifier",
    "CopulaRegressor": "copula_regressor",
}


def _from_1(description: list) -> Any:
    """Migrate a model, ``[name, options, state]``, or a result's ``[position, coded, column]``."""
    parts = _records_from_1(description)
    if not isinstance(parts[0], str):
        return parts
    name, options, state = parts
    kind, options = MODELS_OF_1[name], dict(options["dict"])
    _options_from_1(kind, options)
    pairs = [list(pair) for pair in options.items()]
    model = {"kind": kind, "options": {"dict": pairs}, "state": state}
    return {"model": model | {"patterns": {"patterns": {}}}}


def _records_from_1(item: Any) -> Any:
    if isinstance(item, list):
        return [_records_from_1(part) for part in item]
    if not isinstance(item, dict):
        return item
    [(tag, parts)] = item.items()
    if isinstance(parts, list):
        return {tag: _records_from_1(parts)}
    fields = {name: _records_from_1(part) for name, part in parts.items()}
    _fields_from_1(TAGS_OF_1[tag], fields)
    return {TAGS_OF_1[tag]: fields}


def _options_from_1(kind: str, options: Fields) -> None:
    """Set the options under which the present code would fit the same kind of model."""
    if kind in ("yada", "copula_classifier", "copula_regressor"):
        options["components"] = 1
    if kind == "yada" and options["marginals"] == "kde":
        options["tails"] = None  # kernel estimates ignored this option
    if kind == "yada":
        options["rules"] = None


def _fields_from_1(tag: str, fields: Fields) -> None:
    """Change one record in place. The records within it are already migrated."""
    match tag:
        case "class_copulas":
            del fields["pooling"], fields["ridge"]
            fields["mixtures"] = {"tuple": []}
        case "class_noise":
            del fields["pooling"], fields["ridge"]
        case "estimate":
            fields["worth"] = {"worth": {"presence": None, "copies": 1.0}}
        case "linear_fit":
            labels = fields["labels"]
            targets = isinstance(labels, dict)
            fields["labels"] = (
                {"targets": {"tally": labels}} if targets else {"classes": {"counts": labels}}
            )
            fields.update(damping=None, reference=None, track_record=None)
        case "tally":
            fields["follows_bulk"] = False
        case "tuned_copulas":
            fields["generative"] = fields.pop("density")
            fields["discriminative"] = fields.pop("classifier")
            fields["choices"] = {"tuple": []}
            fields["evidence"] = _evidence_from_1(fields.pop("informative_rows"))
        case "yada_fit":
            fields["copulas"] = fields.pop("discriminant")
            fields["pool"] = None
            fields.update(presence=None, track_record=None)


def _evidence_from_1(rows: np.ndarray) -> Fields:
    """Take each class's mean number of cells a column as that many complete rows."""
    classes = len(rows)
    fields = {
        "rows": rows[:, None, None],
        "offset": np.zeros((classes, 1, 1)),
        "own_share": np.ones(classes),
        "optimism": np.zeros((classes, 1)),
    }
    return {"evidence": fields}


MIGRATIONS: dict[int, Callable[[Any], Any]] = {1: _from_1}
