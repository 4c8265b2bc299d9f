"""Bring the plain description in an earlier format up to the present one.

Each format has one function that turns its description into that of the next. They name no class,
so the code can be renamed and moved without touching them. A record that takes more than a change
of fields gets the tag of a reader in ``records_of_format_2.py``.
"""

from collections.abc import Callable
from typing import Any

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


def _with_records(item: Any, change: Callable[[str, Fields], str]) -> Any:
    """Let ``change`` alter each record's fields and return its new tag, the inner ones first."""
    if isinstance(item, list):
        return [_with_records(part, change) for part in item]
    if not isinstance(item, dict):
        return item
    [(tag, parts)] = item.items()
    if isinstance(parts, list):
        return {tag: _with_records(parts, change)}
    fields = {name: _with_records(part, change) for name, part in parts.items()}
    return {change(tag, fields): fields}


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
    parts = _with_records(description, _record_from_1)
    if not isinstance(parts[0], str):
        return parts
    name, options, state = parts
    kind, options = MODELS_OF_1[name], dict(options["dict"])
    _options_from_1(kind, options)
    pairs = [list(pair) for pair in options.items()]
    model = {"kind": kind, "options": {"dict": pairs}, "state": state}
    return {"model": model | {"patterns": {"patterns": {}}}}


def _options_from_1(kind: str, options: Fields) -> None:
    """Set the options under which the present code would fit the same kind of model."""
    if kind in ("yada", "copula_classifier", "copula_regressor"):
        options["components"] = 1
    if kind == "yada" and options["marginals"] == "kde":
        options["tails"] = None  # kernel estimates ignored this option
    if kind == "yada":
        options["rules"] = None


def _record_from_1(name: str, fields: Fields) -> str:
    match tag := TAGS_OF_1[name]:
        case "class_copulas":
            fields["mixtures"] = {"tuple": []}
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
        case "yada_fit":
            fields["copulas"] = fields.pop("discriminant")
            fields["pool"] = None
            fields.update(presence=None, track_record=None)
    return tag


# The records of format 2 that go by another tag. Parts are only read by the fit that holds them.
TAGS_OF_2 = {
    "blank_rule": "blank_rule_of_2",
    "class_copulas": "part_of_2",
    "class_noise": "part_of_2",
    "class_record": "class_errors",
    "damping": "part_of_2",
    "determined_rule": "determined_rule_of_2",
    "evidence": "part_of_2",
    "linear_fit": "linear_fit_of_2",
    "mixed_linear_fit": "linear_fit_of_2",
    "model": "model_of_2",
    "order_rule": "gapless_order_rule",
    "patterns": "patterns_of_2",
    "pool": "part_of_2",
    "pooled_linear_fit": "linear_fit_of_2",
    "shared_scores": "part_of_2",
    "tuned_copulas": "part_of_2",
    "yada_fit": "yada_fit_of_2",
}


def _from_2(description: Any) -> Any:
    return _with_records(description, _record_from_2)


def _record_from_2(tag: str, fields: Fields) -> str:
    match tag:
        case "class_marginals":
            del fields["frequencies"]
        case "estimate":
            fields["presence"] = fields.pop("worth")["worth"]["presence"]
        case "mixture":
            fields["covariance_rows"] = fields["rows"] + fields["mean"].shape[1]
    return TAGS_OF_2.get(tag, tag)


MIGRATIONS: dict[int, Callable[[Any], Any]] = {1: _from_1, 2: _from_2}
