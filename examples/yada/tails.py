"""YADA, Figure A1: three ways to carry an empirical distribution beyond its 20 values.

The data are simulated.
"""

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import pm_copula as pmc

data = np.sort(np.random.default_rng(1).normal(size=20))
x = np.linspace(data[0] - 4, data[-1] + 4, 400)

fig, (left, right) = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
left.ecdf(data, color="0.6", label="the 20 values")
right.ecdf(data, complementary=True, color="0.6")
print("Mass more than 4 above the largest value")
for tails, line in {"gaussian": "-", "exponential": "--", "lognormal": "-."}.items():
    log_cdf = pm.logcdf(pmc.Empirical.dist(data, tails=tails), x).eval()
    above = -np.expm1(log_cdf)
    print(f"{tails}: {above[-1]:.1e}")
    left.plot(x, np.exp(log_cdf), line, label=tails)
    right.plot(x, above, line)
left.set(xlabel="x", ylabel="probability", title="below x", yscale="log", ylim=(1e-6, 1.5))
right.set(xlabel="x", title="above x")
left.legend(loc="lower right")
fig.savefig("tails.png", dpi=80)
