"""MBI, Simulation 2: a covariate that differs by class and shifts one feature.

Modelling the covariate keeps the class effect. Regressing it out beforehand takes part of the class
effect with it. The data are simulated.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import pm_copula as pmc

rng = np.random.default_rng(1)


def simulate():
    sign = np.repeat([1, -1], 125)
    z = rng.uniform(-0.75, 0.75, 250) + 0.25 * sign
    noise = 2 * rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 250)
    features = np.outer(sign, [-1, 1]) + np.outer(z, [0, 2]) + noise
    return pd.DataFrame(features, columns=["y1", "y2"]).assign(z=z, group=np.repeat([1, 2], 125))


def accuracies(data):
    features, z, group = data[["y1", "y2"]], data[["z"]], data["group"]
    residuals = features - LinearRegression().fit(z, features).predict(z)

    def mbi(covariates):
        model = pmc.MBIClassifier("flat")
        idata = pmc.cross_validate(model, features, group, covariates=covariates, prior="uniform")
        return pmc.score(idata)["accuracy"].item()

    def svm(table):
        return cross_val_score(SVC(kernel="linear"), table, group, cv=10).mean()

    return {
        "MBI, z ignored": mbi(None),
        "MBI, z as a covariate": mbi(z),
        "SVM, z ignored": svm(features),
        "SVM, z regressed out": svm(residuals),
        "SVM, z as a feature": svm(features.join(z)),
    }


# One data set of this size is too noisy to rank the methods.
runs = pd.DataFrame([accuracies(simulate()) for _ in range(20)])
print(f"Accuracy over {len(runs)} data sets")
print(runs.agg(["mean", "std"]).T.round(3))

data = simulate()
model = pmc.MBIClassifier("flat").fit(data, "group", covariates="z")
fig, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
for ax, z in zip(axes, (-0.5, 0.5), strict=True):
    pmc.plot_decision_regions(model, data, given={"z": z}, ax=ax)
    ax.set_title(f"All rows, and the boundary for those with z = {z}")
fig.savefig("confound.png")
