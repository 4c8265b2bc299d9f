"""MBI, Simulation 1: accuracy as two classes move apart, and as their noise grows.

The data are simulated.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.stats import norm

import pm_copula as pmc

rng = np.random.default_rng(1)
correlation = np.array([[1, 0.5], [0.5, 1]])
label = np.repeat([1, 2], 125)
settings = [(mu, 1) for mu in (0, 0.25, 0.5, 0.75, 1)] + [(1, sigma) for sigma in (2, 3, 4, 5)]

fig, axes = plt.subplots(3, 3, figsize=(9, 8), layout="constrained")
rows = []
for ax, (mu, sigma) in zip(axes.flat, settings, strict=True):
    means = np.array([[-mu, mu], [mu, -mu]])
    points = means[label - 1] + sigma * rng.multivariate_normal([0, 0], correlation, len(label))
    idata = pmc.cross_validate(pmc.MBIClassifier("flat"), points, label, prior="uniform")
    accuracy = pmc.score(idata)["accuracy"].item()
    # The true means are 4 mu / sigma apart in Mahalanobis distance.
    rows.append((mu, sigma, accuracy, norm.cdf(2 * mu / sigma)))

    probability = idata.closed_form["probability"].sel(category=2)
    dots = ax.scatter(*points.T, c=probability, s=14, cmap="coolwarm", vmin=0, vmax=1)
    ax.set_title(f"μ = {mu}, σ = {sigma}: accuracy {accuracy:.2f}", fontsize="medium")

table = pd.DataFrame(rows, columns=["mu", "sigma", "accuracy", "best possible"])
print(table.round(3).to_string(index=False))
fig.colorbar(dots, ax=axes, shrink=0.5, label="held-out probability of class 2")
fig.supxlabel("feature 1")
fig.supylabel("feature 2")
fig.savefig("two_classes.png")
