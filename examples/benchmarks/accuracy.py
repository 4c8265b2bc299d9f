"""Five-fold log loss and error of the default models, beside scikit-learn's.

Usage: python examples/benchmarks/accuracy.py [classes] [targets] [mnist]
"""

import sys

import numpy as np
import pandas as pd
import tables
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, mean_absolute_error
from sklearn.model_selection import GridSearchCV, KFold, StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import pm_copula as pmc

CLASS_FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
TARGET_FOLDS = KFold(5, shuffle=True, random_state=0)
RIDGES = (1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9)


class RidgedCovariance:
    """QDA's regularised covariance, in a form that also takes classes smaller than the features."""

    def __init__(self, ridge):
        self.ridge = ridge

    def fit(self, X):
        self.covariance_ = (1 - self.ridge) * np.cov(X.T) + self.ridge * np.eye(X.shape[1])
        return self


def prepared(estimator):
    """Give a peer standardised numbers, medians for missing cells, and indicators for text."""
    columns = make_column_transformer(
        (SimpleImputer(strategy="median"), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    return make_pipeline(columns, StandardScaler(), estimator)


def peers():
    qda = QuadraticDiscriminantAnalysis(solver="eigen", tol=0)
    ridges = {"covariance_estimator": [RidgedCovariance(ridge) for ridge in RIDGES]}
    penalty = "alpha" if "alpha" in LogisticRegression().get_params() else "C"
    return {
        "LDA": LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto"),
        "QDA": GridSearchCV(
            qda, ridges, scoring="neg_log_loss", cv=StratifiedKFold(3, shuffle=True, random_state=0)
        ),
        "logistic": GridSearchCV(
            LogisticRegression(max_iter=2000),
            {penalty: np.logspace(-3, 3, 7)},
            scoring="neg_log_loss",
            cv=3,
        ),
        "boosting": HistGradientBoostingClassifier(random_state=0),
    }


def peer_log_loss(estimator, frame, label):
    X, y = frame.drop(columns=label), frame[label]
    return log_loss(
        y, cross_val_predict(prepared(estimator), X, y, cv=CLASS_FOLDS, method="predict_proba")
    )


def our_scores(model, frame, label, folds, **options):
    return pmc.score(
        pmc.cross_validate(model, frame, label, cv=folds, draws=0, progressbar=False, **options)
    )


def classes():
    ours = {"YADA": pmc.YADA(), "Copula": pmc.CopulaClassifier(), "MBI": pmc.MBIClassifier()}
    rows = {}
    for name in tables.CLASSIFICATION:
        frame, label = tables.load(name)
        rows[name] = {
            key: our_scores(model, frame, label, CLASS_FOLDS)["log_loss"].item()
            for key, model in ours.items()
        }
        rows[name] |= {key: peer_log_loss(peer, frame, label) for key, peer in peers().items()}
    losses = pd.DataFrame(rows).T
    better = losses[["LDA", "QDA"]].min(axis=1)
    summary = {
        "mean": losses.mean(),
        "mean / better of LDA, QDA": losses.mean() / better.mean(),
        "most above the better": losses.sub(better, axis=0).max(),
    }
    print("Log loss", pd.concat([losses, pd.DataFrame(summary).T]).round(3).to_string(), sep="\n")


def targets():
    rows = {}
    for name in tables.REGRESSION:
        frame, label = tables.load(name)
        X, y = frame.drop(columns=label), frame[label]
        ridge = cross_val_predict(prepared(RidgeCV(np.logspace(-3, 4, 15))), X, y, cv=TARGET_FOLDS)
        scores = our_scores(pmc.CopulaRegressor(), frame, label, TARGET_FOLDS)
        rows[name] = {"ridge": mean_absolute_error(y, ridge), "Copula": scores["mae"].item()}
        rows[name] |= {
            "ratio": rows[name]["Copula"] / rows[name]["ridge"],
            "90% coverage": scores["coverage"].item(),
        }
    errors = pd.DataFrame(rows).T
    print("Mean absolute error", errors.round(3).to_string(), sep="\n")
    print(f"Mean ratio to ridge: {errors['ratio'].mean():.3f}")
    scans, age = tables.load("fcon1000_freesurfer")
    for model in (pmc.MBIRegressor(), pmc.CopulaRegressor()):
        scores = our_scores(model, scans, age, TARGET_FOLDS, covariates=["site", "sex"])
        print(
            f"{model}, age given site and sex: error {scores['mae']:.2f} years, "
            f"coverage {scores['coverage']:.3f}"
        )


def mnist():
    for model, central, prior in (
        (pmc.YADA(), False, None),
        (pmc.CopulaClassifier(), False, None),
        (pmc.YADA(), True, None),
        (pmc.CopulaClassifier(), True, None),
        (pmc.MBIClassifier("flat"), True, "uniform"),
    ):
        x_train, y_train, x_test, y_test = tables.mnist(central)
        name = repr(model)
        model.fit(x_train, y_train, progressbar=False)
        scores = pmc.score(model.predict(x_test, prior=prior, draws=0, progressbar=False), y_test)
        print(
            f"MNIST, {x_train.shape[1]} pixels, {name}: accuracy {scores['accuracy']:.4f}, "
            f"log loss {scores['log_loss']:.3f}"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (classes, targets, mnist)}
    for choice in sys.argv[1:] or parts:
        parts[choice]()
