"""YADA, Figures 5, 8, 10 and 12: MNIST's separation, explanations, confidence and new digits.

Reads data/mnist.npz under PM_COPULA_DATA: the digits of LeCun, Cortes and Burges, from
github.com/rasbt/mnist-pngs and github.com/fgnt/mnist, packed as docs/data.md describes.
"""

import os
import sys
from itertools import combinations
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import pm_copula as pmc

if "PM_COPULA_DATA" not in os.environ:
    sys.exit("Set PM_COPULA_DATA to the folder that holds data/; see docs/data.md.")
folder = Path(os.environ["PM_COPULA_DATA"]) / "data"
with np.load(folder / "mnist.npz") as file:
    train, test = (file[k].reshape(-1, 784) for k in ("x_train", "x_test"))
    train_digit, test_digit = file["y_train"], file["y_test"]
model = pmc.YADA(components=1, bounds=dict.fromkeys(range(784), (0, 255))).fit(train, train_digit)


def show(ax, pixels, title=""):
    ax.imshow(np.reshape(pixels, (28, 28)), cmap="gray_r", vmin=0, vmax=255)
    ax.set(title=title, xticks=[], yticks=[])


# Densities of so many point masses are approximate, so real images check the simulated divergence.
divergence = model.divergence(draws=100, random_seed=1)
mean = model.log_density(test[:2000]).to_pandas().groupby(test_digit[:2000]).mean().to_numpy()
divergences = {
    "of draws": divergence["total"].to_numpy(),
    "of test images": mean.diagonal()[:, None] - mean,
    "of the dependence": divergence["dependence"].to_numpy(),
}
fig, axes = plt.subplots(1, 3, figsize=(13, 3.7), layout="constrained")
for ax, (name, matrix) in zip(axes, divergences.items(), strict=True):
    both_ways = {pair: (matrix + matrix.T)[pair] / 2 for pair in combinations(range(10), 2)}
    closest, greatest = min(both_ways, key=both_ways.get), divmod(int(matrix.argmax()), 10)
    print(f"divergence {name}: closest {closest}, up to {matrix.max():.0f} for {greatest}")
    fig.colorbar(ax.imshow(matrix), label="nats")
    ax.set(title=f"Divergence {name}", xticks=range(10), yticks=range(10))
    ax.set(ylabel="digit", xlabel="reference digit")
fig.savefig("mnist_divergence.png")
apart = model.separation(draws=100, random_seed=1)
print(f"least separation: {apart.where(apart.category != apart.other_category).min():.2f} bits")

explanation = model.explain(test[:2], top=14)
fig, axes = plt.subplots(2, 2, figsize=(8, 7), layout="constrained")
for row, (image, parts) in enumerate(axes):
    show(image, test[row], "The 14 pixels that contribute most")
    down, across = np.divmod(explanation["top"][row].values.astype(int), 28)
    image.scatter(across, down, color="tab:orange", marker="s")
    pmc.plot_explanation(explanation, row, shape=(28, 28), ax=parts)
fig.savefig("mnist_explanations.png")

confidence = model.confidence(test).to_dataframe()
confidence["right"] = confidence["label"] == test_digit
unusual = confidence["p_value"] < 0.05
print(f"share of test images with p < 0.05: {unusual.mean():.3f}")
print(f"accuracy on those: {confidence['right'][unusual].mean():.3f}")
print(f"accuracy on the others: {confidence['right'][~unusual].mean():.3f}")

# Blank pixels are point masses, so the corners stay blank without being held fixed.
synthetic = pmc.to_frame(model.sample(20, label="uniform", random_seed=1)).set_index("label")
fig, axes = plt.subplots(5, 10, figsize=(10, 5.3), layout="constrained")
for digit, column in enumerate(axes.T):
    p_value = confidence["p_value"][confidence["right"] & (test_digit == digit)]
    first = train[train_digit == digit][0]
    images = test[p_value.idxmax()], test[p_value.idxmin()], first, *synthetic.loc[digit].to_numpy()
    for ax, pixels in zip(column, images, strict=True):
        show(ax, pixels)
names = ["highest p", "lowest p", "training", "synthetic", "synthetic"]
for ax, name in zip(axes[:, 0], names, strict=True):
    ax.set_ylabel(name)
fig.savefig("mnist_digits.png")
