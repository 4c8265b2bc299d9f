"""What a fitted model says of itself, in its repr."""

from typing import Any

import numpy as np

from pm_copula.models.fit import Fit
from pm_copula.models.linear.density import LinearDensity
from pm_copula.models.mixtures.density import MixtureDensity
from pm_copula.models.printing import listed
from pm_copula.rules.density import free_density


def described_rows(fit: Fit) -> dict[str, str]:
    """Describe the rows, the label and the covariates."""
    schema, effective = fit.schema, fit.labels.strata.sum()
    rows = fit.sampling.rows if fit.sampling else effective
    lines = {"fitted on": f"{rows:,.0f} rows of {len(schema.features):,} features"}
    if abs(rows - effective) >= 1:
        lines["weights"] = f"worth {effective:,.0f} rows"
    if fit.sampling and fit.sampling.units:
        lines["held out together"] = fit.sampling.units
    if fit.sampling and fit.sampling.design_effect > 1:
        lines["design effect"] = f"{fit.sampling.design_effect:.3g}"
    if schema.label:
        lines |= fit.labels.described(schema.label)
    if schema.covariates:
        lines["covariates"] = listed(column.name for column in schema.covariates)
    if schema.empty:
        lines["set aside, having no value"] = listed(schema.empty.values())
    return lines


def described_density(fit: Fit) -> dict[str, Any]:
    """State the density, and the temperature."""
    density: Any = free_density(fit.density)
    lines = _linear(density) if isinstance(density, LinearDensity) else _mixtures(density)
    lines |= getattr(fit, "remarks", {})
    return lines | ({"temperature": f"{1 / fit.power:.3g}"} if fit.schema.label else {})


def _linear(density: LinearDensity) -> dict[str, Any]:
    design, shrinkage = density.design, density.estimate.shrinkage
    lines: dict[str, Any] = {"marginals": "ranks" if design.warp else "plain", "components": 1}
    if design.basis:
        lines["means"] = "lines in the target" if design.label_size == 2 else "curves in the target"
    if density.df:
        lines["tails"] = _tails(density.df)
    if shrinkage:
        lines["prior weight"] = f"{shrinkage.weight:.3g} rows"
    if constant := len(design.feature_coding.source) - len(density.estimate.kept):
        lines["constant features set aside"] = constant
    return lines


def _mixtures(density: MixtureDensity) -> dict[str, Any]:
    mixtures, setting = density.mixtures, density.setting
    lines: dict[str, Any] = {"marginals": setting.marginals} if setting else {}
    lines["components"] = "1"
    if (largest := max(mixtures, key=len)) and len(largest) > 1:
        sizes = [round(len(mixture) / len(mixture.runs)) for mixture in mixtures]
        each = [f"{n} in {name}" for n, name in zip(sizes, density.schema.classes, strict=False)]
        rank = f", of rank {largest.mean.shape[1]}" if largest.subspace else ""
        lines["components"] = (
            f"{listed(each or sizes)}{rank}, averaged over {len(largest.runs)} runs"
        )
    if np.isfinite(largest.df):
        lines["tails"] = _tails(largest.df)
    if setting:
        rows = setting.borrowing * (largest.mean.shape[1] + 2)
        pooled = f"{rows:.3g} rows of the pooled covariance, " * (len(mixtures) * len(largest) > 1)
        lines["shrinkage"] = f"{pooled}ridge {setting.ridge:.2g}"
    return lines


def _tails(df: float) -> str:
    return f"Student t with {df:g} degrees of freedom"
