"""MBI, Sections 3.5 and 4.5: rank graduation accuracy (RGA) beside that of other methods.

The tasks are those of three_classes.py, correlated_rows.py, mnist.py and brain_age.py. Reads
data/mnist.npz (LeCun, Cortes and Burges) and data/fcon1000_freesurfer.csv (1000 Functional
Connectomes Project) under PM_COPULA_DATA; docs/data.md says where they come from.
"""

import os
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.linalg import toeplitz
from scipy.stats import matrix_normal, rankdata
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import cross_val_predict, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import pm_copula as pmc

if "PM_COPULA_DATA" not in os.environ:
    sys.exit("Set PM_COPULA_DATA to the folder that holds data/; see docs/data.md.")
folder = Path(os.environ["PM_COPULA_DATA"]) / "data"
rng = np.random.default_rng(1)

# Each classifier comes with its method that scores every class.
CLASSIFIERS = {
    "LDA": (LinearDiscriminantAnalysis(), "predict_proba"),
    "naive Bayes": (GaussianNB(), "predict_proba"),
    "SVM": (SVC(kernel="linear"), "decision_function"),
    "logistic or linear": (LogisticRegression(max_iter=1000), "predict_proba"),
    "random forest": (RandomForestClassifier(random_state=1), "predict_proba"),
}
REGRESSORS = {
    "SVM": make_pipeline(StandardScaler(), SVR(kernel="linear")),
    "logistic or linear": LinearRegression(),
    "random forest": RandomForestRegressor(max_features=1 / 3, random_state=1),
}


def rga(truth, estimate):
    """Give what pmc.score calls rga, for any method's estimates or scores of classes 0, 1, ..."""
    if np.ndim(estimate) == 2:
        return np.mean([rga(truth == k, column) for k, column in enumerate(estimate.T)])
    found, best = (np.cov(truth, rankdata(values))[0, 1] for values in (estimate, truth))
    return (1 + found / best) / 2


def three_classes():
    label = np.repeat([0, 1, 2], 100)
    noise = 2 * rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 300)
    points = np.array([[-1, 1], [2, 2], [1, -1]])[label] + noise
    idata = pmc.cross_validate(pmc.MBIClassifier("flat"), points, label, prior="uniform")
    return {"MBI": pmc.score(idata)["rga"].item()} | {
        name: rga(label, cross_val_predict(model, points, label, cv=10, method=method))
        for name, (model, method) in CLASSIFIERS.items()
    }


def correlated_rows():
    target, (slope, intercept) = rng.uniform(-1, 1, 200), rng.normal(size=(2, 10))
    noise = matrix_normal(None, toeplitz(0.25 ** np.arange(200)), toeplitz(0.5 ** np.arange(10)))
    features = np.outer(target, slope) + intercept + noise.rvs(random_state=rng)
    options = {"obs_cov": pmc.AR1(0.25), "prior": "uniform", "grid": np.linspace(-1, 1, 201)}
    idata = pmc.cross_validate(pmc.MBIRegressor("flat"), features, target, **options)
    return {"MBI": pmc.score(idata, point="map")["rga"].item()} | {
        name: rga(target, cross_val_predict(model, features, target, cv=10))
        for name, model in REGRESSORS.items()
    }


def digits():
    with np.load(folder / "mnist.npz") as file:
        train, test = (file[k][:, 4:24, 4:24].reshape(-1, 400) / 255 for k in ("x_train", "x_test"))
        label, truth = file["y_train"], file["y_test"]
    idata = pmc.MBIClassifier("flat").fit(train, label).predict(test, prior="uniform", draws=0)
    print(f"MNIST: MBI's RGA from its predicted digits: {rga(truth, idata.closed_form['map']):.4f}")
    scores = {"MBI": pmc.score(idata, truth)["rga"].item()}
    for name, (model, method) in CLASSIFIERS.items():
        # The methods without a closed form get a tenth of the images, to finish in seconds.
        n = len(train) if name in ("LDA", "naive Bayes") else 6_000
        scores[name] = rga(truth, getattr(model.fit(train[:n], label[:n]), method)(test))
    return scores


def brain_age():
    scans = pd.read_csv(folder / "fcon1000_freesurfer.csv")
    train, test = train_test_split(scans, test_size=0.2, stratify=scans["site"], random_state=1)
    model = pmc.MBIRegressor().fit(train, "age", covariates=["site", "sex"])
    idata = model.predict(test, prior="fitted", grid=np.arange(101), draws=0)
    coded = pd.get_dummies(scans.drop(columns="age"))
    known, new = coded.loc[train.index], coded.loc[test.index]
    return {"MBI": pmc.score(idata, point="map")["rga"].item()} | {
        name: rga(test["age"], model.fit(known, train["age"]).predict(new))
        for name, model in REGRESSORS.items()
    }


table = pd.DataFrame(
    {
        "Simulation 3": three_classes(),
        "Simulation 4": correlated_rows(),
        "MNIST": digits(),
        "brain age": brain_age(),
    }
)
print(table.round(4).to_string(na_rep="-"))

fig, axes = plt.subplots(1, 4, figsize=(12, 3), sharey=True, layout="constrained")
for ax, task in zip(axes, table, strict=True):
    ax.plot(table[task][::-1], table.index[::-1], "o")
    ax.set(title=task, xlabel="RGA", xlim=(0.75, 1.01))
    ax.grid(axis="y")
fig.savefig("comparison.png")
