"""MBI, Analysis 4: age from brain scans under three priors, with site and sex as covariates.

The paper's scans are not at hand, so the figures cannot be compared with its own. This reads
data/fcon1000_freesurfer.csv under PM_COPULA_DATA instead: FreeSurfer measures of the 1000
Functional Connectomes Project, for non-commercial use, from data/fcon1000.csv of
github.com/predictive-clinical-neuroscience/PCNtoolkit-demo.
"""

import os
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import pm_copula as pmc

if "PM_COPULA_DATA" not in os.environ:
    sys.exit("Set PM_COPULA_DATA to the folder that holds data/; see docs/data.md.")
folder = Path(os.environ["PM_COPULA_DATA"]) / "data"
scans = pd.read_csv(folder / "fcon1000_freesurfer.csv")
train, test = train_test_split(scans, test_size=0.2, stratify=scans["site"], random_state=1)

model = pmc.MBIRegressor().fit(train, "age", covariates=["site", "sex"])
fig, densities = plt.subplots(3, figsize=(8, 8), layout="constrained")
shown = test["age"].sort_values().index[[0, len(test) // 2, -1]]  # youngest, median, oldest
estimates = {}
for ax, prior in zip(densities, ["uniform", "empirical", "fitted"], strict=True):
    idata = model.predict(test, prior=prior, grid=np.arange(101), draws=0)
    estimates[f"MBI, {prior} prior"] = idata.closed_form["map"].to_numpy()
    pmc.plot_target_density(idata, rows=shown, ax=ax)
    ax.set_title(f"{prior} prior")
fig.savefig("brain_age_densities.png")

coded = pd.get_dummies(scans.drop(columns="age"))
svm = make_pipeline(StandardScaler(), SVR(kernel="linear"))
estimates["SVM"] = svm.fit(coded.loc[train.index], train["age"]).predict(coded.loc[test.index])

fig, axes = plt.subplots(1, 4, figsize=(13, 3.5), sharey=True, layout="constrained")
scores = {}
for ax, (name, estimate) in zip(axes, estimates.items(), strict=True):
    scores[name] = {
        "correlation": np.corrcoef(test["age"], estimate)[0, 1],
        "mean absolute error": abs(test["age"] - estimate).mean(),
    }
    ax.axline((0, 0), slope=1, color="0.5", linewidth=1)
    ax.scatter(test["age"], estimate, s=10)
    ax.set(title=name, xlabel="age")
axes[0].set_ylabel("estimated age")
print(pd.DataFrame(scores).T.round(2))
fig.savefig("brain_age.png")
