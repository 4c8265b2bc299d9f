"""MBI, Simulation 4: a bounded target, from ten features whose noise is correlated in time.

The data are simulated.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.linalg import toeplitz
from scipy.stats import matrix_normal
from sklearn.model_selection import cross_val_predict
from sklearn.svm import SVR

import pm_copula as pmc

rng = np.random.default_rng(1)
target = pd.Series(rng.uniform(-1, 1, 200), name="target")
slope, intercept = rng.normal(size=(2, 10))
between_rows, between_features = toeplitz(0.25 ** np.arange(200)), toeplitz(0.5 ** np.arange(10))
noise = matrix_normal(rowcov=between_rows, colcov=between_features).rvs(random_state=rng)
features = np.outer(target, slope) + intercept + noise

idata = pmc.cross_validate(
    pmc.MBIRegressor("flat"),
    features,
    target,
    obs_cov=pmc.AR1(0.25),
    prior="uniform",
    grid=np.linspace(-1, 1, 201),
)
estimates = {
    "MBI": idata.closed_form["map"].to_numpy(),
    "SVM": cross_val_predict(SVR(kernel="linear"), features, target, cv=10),
}
scores = {
    name: {
        "correlation": np.corrcoef(target, estimate)[0, 1],
        "mean absolute error": abs(estimate - target).mean(),
        "share outside [-1, 1]": np.mean(abs(estimate) > 1),
    }
    for name, estimate in estimates.items()
}
print(pd.DataFrame(scores).round(3))
print(f"coverage of MBI's 90% intervals: {pmc.score(idata)['coverage'].item():.3f}")

fig, axes = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
axes[1].sharey(axes[0])
for ax, (name, estimate) in zip(axes[:2], estimates.items(), strict=True):
    ax.axhspan(-1, 1, color="0.93")
    ax.axline((0, 0), slope=1, color="0.5", linewidth=1)
    ax.scatter(target, estimate, s=12)
    ax.set(title=name, xlabel="true target", ylabel="held-out estimate")
pmc.plot_target_density(idata, rows=[0, 1, 2, 3], ax=axes[2])
fig.savefig("correlated_rows.png")
