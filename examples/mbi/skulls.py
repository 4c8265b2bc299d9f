"""MBI, Analysis 1: the epoch of an Egyptian skull, from four measurements.

Reads data/Egyptian_Skulls.tsv under PM_COPULA_DATA. The skulls are those of Thomson and
Randall-MacIver (1905), and the file is in Examples/Analysis_1 of github.com/JoramSoch/MBI.
"""

import os
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import pm_copula as pmc

if "PM_COPULA_DATA" not in os.environ:
    sys.exit("Set PM_COPULA_DATA to the folder that holds data/; see docs/data.md.")
folder = Path(os.environ["PM_COPULA_DATA"]) / "data"
skulls = pd.read_csv(folder / "Egyptian_Skulls.tsv", sep="\t")

tasks = [[-4000, -3300, -1850, -200, 150], [-4000, -1850, 150], [-4000, 150]]
fig, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
accuracy = {}
for ax, epochs in zip(axes, tasks, strict=True):
    some = skulls[skulls["Year"].isin(epochs)]
    idata = pmc.cross_validate(pmc.MBIClassifier("flat"), some, "Year", prior="uniform")
    svm = cross_val_score(SVC(kernel="linear"), some.drop(columns="Year"), some["Year"], cv=10)
    accuracy[f"{len(epochs)} epochs"] = {
        "MBI": pmc.score(idata)["accuracy"].item(),
        "SVM": svm.mean(),
        "chance": 1 / len(epochs),
    }
    pmc.plot_confusion(idata, normalize=True, ax=ax)

print("Accuracy")
print(pd.DataFrame(accuracy).T.round(3))
fig.savefig("skulls.png")
