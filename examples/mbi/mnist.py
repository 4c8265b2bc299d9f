"""MBI, Analysis 2: MNIST's learning curve, calibration and surest and least sure digits.

Reads data/mnist.npz under PM_COPULA_DATA: the digits of LeCun, Cortes and Burges, from
github.com/rasbt/mnist-pngs and github.com/fgnt/mnist, packed as docs/data.md describes.
"""

import os
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.svm import SVC

import pm_copula as pmc

if "PM_COPULA_DATA" not in os.environ:
    sys.exit("Set PM_COPULA_DATA to the folder that holds data/; see docs/data.md.")
folder = Path(os.environ["PM_COPULA_DATA"]) / "data"
with np.load(folder / "mnist.npz") as file:
    # The paper keeps the central 20 x 20 pixels.
    train, test = (file[k][:, 4:24, 4:24].reshape(-1, 400) / 255 for k in ("x_train", "x_test"))
    train_digit, test_digit = file["y_train"], file["y_test"]

curve = {}
for n in (600, 2_000, 6_000, 20_000, 60_000):
    curve[n] = {}
    for parameter_prior in ("auto", "flat"):
        model = pmc.MBIClassifier(parameter_prior).fit(train[:n], train_digit[:n])
        idata = model.predict(test, prior="uniform", draws=0)
        curve[n][f"MBI, {parameter_prior}"] = pmc.score(idata, test_digit)["accuracy"].item()
    if n <= 6_000:  # an SVM's cost grows faster than its rows
        svm = SVC(kernel="linear").fit(train[:n], train_digit[:n])
        curve[n]["SVM"] = svm.score(test, test_digit)
curve = pd.DataFrame(curve).T
print("Test accuracy by training images")
print(curve.round(4).to_string(na_rep="-"))

# The last fit is the paper's: all images, with the flat prior.
predicted = idata.closed_form["map"].to_numpy()
stated = idata.closed_form["probability"].max("category").to_numpy()
print(f"mean probability of the predicted digit: {stated.mean():.3f}")
mistakes = pd.DataFrame({"true": test_digit, "predicted": predicted}).query("true != predicted")
commonest = mistakes.value_counts().index[:3]
print("commonest mistakes:", ", ".join(f"{true} as {read}" for true, read in commonest))

fig, axes = plt.subplots(1, 3, figsize=(15, 4.4), layout="constrained")
curve.plot(ax=axes[0], logx=True, style=["o-", "s-", "^-"])
axes[0].set(xlabel="training images", ylabel="test accuracy")
pmc.plot_calibration(idata, test_digit, bins=25, ax=axes[1])
pmc.plot_confusion(idata, test_digit, ax=axes[2])
fig.savefig("mnist.png", dpi=70)

fig, axes = plt.subplots(3, 10, figsize=(11, 4.2), layout="constrained")
for digit, column in enumerate(axes.T):
    hits = np.flatnonzero((test_digit == digit) & (predicted == digit))
    misses = np.flatnonzero((test_digit == digit) & (predicted != digit))
    cases = hits[stated[hits].argmax()], hits[stated[hits].argmin()], misses[0]
    for ax, case in zip(column, cases, strict=True):
        ax.imshow(test[case].reshape(20, 20), cmap="gray_r")
        ax.set_title(f"P({predicted[case]}) = {stated[case]:.2f}", fontsize="small")
        ax.set(xticks=[], yticks=[])
for ax, name in zip(axes[:, 0], ["surest hit", "least sure hit", "a miss"], strict=True):
    ax.set_ylabel(name)
fig.savefig("mnist_cases.png")
