"""MBI, Simulation 3: how a prior on three classes moves their boundaries.

The data are simulated.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import pm_copula as pmc

rng = np.random.default_rng(1)
means = np.repeat([[-1, 1], [2, 2], [1, -1]], 100, axis=0)
points = means + 2 * rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 300)
data = pd.DataFrame(points, columns=["y1", "y2"]).assign(group=np.repeat(["A", "B", "C"], 100))

priors = {"uniform prior": "uniform"}
for favoured in "ABC":
    priors[f"2/3 on {favoured}"] = {name: 2 / 3 if name == favoured else 1 / 6 for name in "ABC"}

model = pmc.MBIClassifier("flat").fit(data, "group")
fig, axes = plt.subplots(2, 2, figsize=(9, 7), layout="constrained")
print("Accuracy")
for ax, (name, prior) in zip(axes.flat, priors.items(), strict=True):
    accuracy = pmc.score(pmc.cross_validate(model, data, "group", prior=prior))["accuracy"].item()
    print(f"MBI, {name}: {accuracy:.3f}")
    pmc.plot_decision_regions(model, data, prior=prior, ax=ax)
    ax.set_title(name)
fig.savefig("three_classes.png", dpi=80)

print(f"SVM: {cross_val_score(SVC(kernel='linear'), points, data['group'], cv=10).mean():.3f}")
