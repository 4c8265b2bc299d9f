"""What ``observe`` adds to a PyMC model that learns from many rows."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import pm_copula as pmc

pytestmark = pytest.mark.usefixtures("interpreted")
CLASSIFIERS = [pmc.YADA, pmc.MBIClassifier, pmc.CopulaClassifier]


def table(rng, y):
    return pd.DataFrame(rng.normal(np.asarray(y, float)[:, None], size=(len(y), 3)))


def row_logp(model, name, **point):
    return model.compile_logp(model[name], sum=False)(model.initial_point() | point)[0]


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_a_learnt_mix_counts_rows_by_their_cell_and_sums_out_missing_labels(kind):
    rng = np.random.default_rng(0)
    y = np.arange(120) % 2
    fitted = kind().fit(table(rng, y), np.array(["a", "b"])[y])
    new = table(rng, np.arange(8) % 2)
    label = pd.Series(["a", "b", "b", None, np.nan, None, None, None])
    with pm.Model() as model:
        share = pm.Beta("share", 1, 1, default_transform=None)
        fitted.observe("rows", new, prior=share, label=label)
        fitted.observe("more", new, prior=share)
    assert [rv.name for rv in model.free_RVs] == ["share", "rows_fit_error"]

    cells = fitted.state_.errors.verdicts.cells(2)
    assert cells.counts.sum(axis=1).tolist() == [60, 60]
    # At the means of its gamma variables, a Dirichlet variable is at its own mean.
    shape = model["rows_fit_error"].owner.op.dist_params(model["rows_fit_error"].owner)[0].eval()
    chance = cells.concentration / cells.concentration.sum(axis=1, keepdims=True)
    likelihood = np.exp(fitted.log_density(new).values / fitted.temperature_)
    cell = cells.locate(np.log(likelihood))
    within = likelihood.mean(axis=1) / chance.mean(axis=0)[cell]
    joint = within[:, None] * chance.T[cell] * [0.7, 0.3]
    point = {"share": 0.3, "rows_fit_error_log__": np.log(shape)}
    np.testing.assert_allclose(row_logp(model, "more", **point), np.log(joint.sum(axis=1)))
    expected = np.r_[joint[[0, 1, 2], [0, 1, 1]], joint[3:].sum(axis=1)]
    np.testing.assert_allclose(row_logp(model, "rows", **point), np.log(expected))


def test_known_labels_count_towards_the_mix_of_the_papers_model():
    rng = np.random.default_rng(1)
    fitted = pmc.MBIClassifier("flat").fit(table(rng, np.arange(60) % 3), np.arange(60) % 3)
    new = table(rng, [0, 2, 1])
    with pm.Model() as model:
        share = pm.Dirichlet("share", np.ones(3), default_transform=None)
        fitted.observe("rows", new, prior=share, label=[0, 2, np.nan])
    joint = np.exp(fitted.log_density(new).values) * [0.2, 0.3, 0.5]
    expected = np.log([joint[0, 0], joint[1, 2], joint[2].sum()])
    np.testing.assert_allclose(row_logp(model, "rows", share=np.array([0.2, 0.3, 0.5])), expected)


def test_latent_classes_with_a_learnt_mix_carry_the_error_too():
    rng = np.random.default_rng(2)
    fitted = pmc.MBIClassifier().fit(table(rng, np.arange(60) % 2), np.arange(60) % 2)
    with pm.Model() as model:
        label = pm.Bernoulli("label", pm.Beta("share", 1, 1), shape=5)
        fitted.observe("rows", table(rng, np.ones(5)), label=label)
    assert "rows_fit_error" in model.named_vars


@pytest.mark.parametrize("kind", [pmc.MBIRegressor, pmc.CopulaRegressor])
def test_a_learnt_mean_sees_the_targets_through_the_fits_distortion(kind):
    rng = np.random.default_rng(3)
    y = rng.normal(10, 1, 400)
    fitted = kind().fit(table(rng, y), y)
    target = np.linspace(9, 11, 5)
    new = table(rng, target)
    record = fitted.state_.errors
    # Three unit features measure a target with a variance of 1/3.
    errors = np.sqrt(record.covariance.diagonal())
    np.testing.assert_allclose(errors, np.sqrt(1 / 3 / 400), rtol=0.2)
    assert (abs(record.mean) < 2 * errors).all()

    with pm.Model() as model:
        latent = pm.Normal("target", pm.Normal("mean", 10, 5), shape=5)
        fitted.observe("rows", new, target=latent)
        fitted.observe(
            "known", new, target=target + record.mean @ [np.ones(5), target - record.centre]
        )
    assert [rv.name for rv in model.free_RVs] == ["mean", "target", "rows_fit_error"]
    np.testing.assert_allclose(row_logp(model, "rows", target=target), row_logp(model, "known"))
    moved = row_logp(
        model, "rows", target=target, rows_fit_error=stats.norm.rvs(size=2, random_state=0)
    )
    assert not np.allclose(moved, row_logp(model, "known"))


@pytest.mark.parametrize("kind", CLASSIFIERS)
@pytest.mark.parametrize("mix", [[1 / 3] * 3, [0.8, 0.15, 0.05]], ids=["same", "shifted"])
def test_fixed_and_learnt_mixes_are_scored_on_one_scale(kind, mix):
    rng = np.random.default_rng(4)
    y = np.arange(600) % 3
    fitted, new = kind().fit(50 * table(rng, y), y), 50 * table(rng, rng.choice(3, 300, p=mix))
    with pm.Model() as model:
        fitted.observe("learnt", new, prior=pm.Dirichlet("share", 1e6 * np.array(mix)))
        fitted.observe("fixed", new, prior=mix)
        fitted.observe("with_error", new, prior=mix, fit_error=True)
        fitted.observe("exact", new, prior=model["share"], fit_error=False)
    learnt, fixed, with_error, exact = (row_logp(model, rv.name) for rv in model.observed_RVs)
    assert learnt.mean() == pytest.approx(fixed.mean(), abs=0.03)
    np.testing.assert_allclose(with_error, learnt)
    np.testing.assert_allclose(exact, fixed)


def test_the_log_likelihood_is_what_observe_sums():
    rng = np.random.default_rng(5)
    y = np.arange(90) % 3
    fitted, new = pmc.MBIClassifier().fit(table(rng, y), y), table(rng, y[:7])
    with pm.Model() as model:
        exact = fitted.log_likelihood("exact", new, fit_error=False)
        assert not model.free_RVs
        terms = fitted.log_likelihood("rows", new)
        pm.Potential("sum", pm.math.log(pm.math.exp(terms) @ np.array([0.2, 0.3, 0.5])))
        fitted.observe("more", new, prior=[0.2, 0.3, 0.5], fit_error=True)
    assert terms.type.shape == (7, 3)
    assert [rv.name for rv in model.free_RVs] == ["rows_fit_error"]
    np.testing.assert_allclose(exact.eval(), fitted.log_density(new) / fitted.temperature_)
    start = model.initial_point()["rows_fit_error_log__"]
    point = {"rows_fit_error_log__": rng.normal(start, 0.3)}
    np.testing.assert_allclose(row_logp(model, "sum", **point), row_logp(model, "more", **point))
    assert not np.allclose(row_logp(model, "sum", **point), row_logp(model, "sum"))
