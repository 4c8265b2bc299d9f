"""MBI, Analysis 3: smoking, ethnicity and hypertension, from the weights of mother and baby.

Whatever is not being predicted is a covariate. Reads data/Birth_Weights.csv under PM_COPULA_DATA.
The births are those of Hosmer and Lemeshow (1989), and the file is in Examples/Analysis_3 of
github.com/JoramSoch/MBI.
"""

import os
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC

import pm_copula as pmc

if "PM_COPULA_DATA" not in os.environ:
    sys.exit("Set PM_COPULA_DATA to the folder that holds data/; see docs/data.md.")
folder = Path(os.environ["PM_COPULA_DATA"]) / "data"
births = pd.read_csv(folder / "Birth_Weights.csv")
weights = births[["Birth_weight", "Weight"]]


def svm(features, label, **options):
    model = SVC(kernel="linear", **options)
    return cross_val_score(model, features, label, cv=10, scoring="balanced_accuracy").mean()


fig, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
balanced = {}
for ax, name in zip(axes, ["Smoker", "Race", "Hypertension"], strict=True):
    label, covariates = births[name], births.drop(columns=[*weights, name])
    idata = pmc.cross_validate(
        pmc.MBIClassifier("flat"), weights, label, covariates=covariates, prior="uniform"
    )
    coded = pd.get_dummies(covariates, drop_first=True)
    residuals = weights - LinearRegression().fit(coded, weights).predict(coded)
    balanced[name] = {
        "MBI": pmc.score(idata)["balanced_accuracy"].item(),
        "SVM, covariates regressed out": svm(residuals, label),
        # Weighing the classes equally is the SVM's counterpart of a uniform prior.
        "SVM, the same with class weights": svm(residuals, label, class_weight="balanced"),
        "SVM, covariates as features": svm(weights.join(coded), label),
        "chance": 1 / label.nunique(),
    }
    pmc.plot_confusion(idata, normalize=True, ax=ax)
    ax.set_title(name)

print("Balanced accuracy")
print(pd.DataFrame(balanced).round(3))
fig.savefig("birth_weights.png")
