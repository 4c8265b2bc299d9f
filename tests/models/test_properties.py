"""What must hold for any table."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate
from scipy.special import softmax

import pm_copula as pmc

CLASSIFIERS = [pmc.YADA, pmc.MBIClassifier, pmc.CopulaClassifier]
MODELS = [*CLASSIFIERS, pmc.MBIRegressor, pmc.CopulaRegressor]
COLUMNS = {
    "normal": lambda z: z,
    "skewed": lambda z: np.exp(2 * z),
    "count": lambda z: np.floor(np.exp(z + 1)),
    "zeros": lambda z: np.maximum(z, 0),
    "binary": lambda z: 1.0 * (z > 0.3),
    "level": lambda z: np.array(list("uvwx"))[np.digitize(z, [-0.7, 0.1, 1.2])],
}
each_model = pytest.mark.parametrize("kind", MODELS, ids=lambda kind: kind.__name__)
few = settings(max_examples=8)


@st.composite
def tables(draw):
    """A table with a class and a target, of which each model takes one."""
    rng, n = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(12, 120))
    group = rng.permutation(np.arange(n) % draw(st.integers(2, 4)))
    names = ["normal", *draw(st.lists(st.sampled_from(list(COLUMNS)), max_size=4))]
    common = rng.normal(size=n)
    frame = pd.DataFrame(
        {
            f"{name}{j}": COLUMNS[name](
                0.5 * rng.normal() * (group - 1) + 0.6 * common + rng.normal(size=n)
            )
            for j, name in enumerate(names)
        }
    )
    holes = rng.random(frame.shape) < draw(st.sampled_from([0, 0.15]))
    holes[:3] = False
    return frame.mask(holes), np.array(list("abcd"))[group], group + 0.5 * common


def label_for(kind, table):
    return table[1] if kind in CLASSIFIERS else table[2]


def answers(model, X):
    closed_form = model.predict(X, draws=0).closed_form
    if "probability" in closed_form:
        return closed_form["probability"].values
    return np.column_stack([closed_form[name] for name in ("mean", "sd")])


@each_model
@few
@given(table=tables())
def test_posteriors_are_distributions_and_explanations_add_up(kind, table):
    X, model = table[0], kind().fit(table[0], label_for(kind, table))
    closed_form, parts = model.predict(X, draws=0).closed_form, model.explain(X)
    ends = [model.log_density(X, label=parts[name].values) for name in ("label", "against")]
    shared = parts["contribution"].sum("feature") + parts["dependence"]
    np.testing.assert_allclose(shared, (ends[0] - ends[1]) / model.temperature_, atol=1e-8)
    if kind in CLASSIFIERS:
        logits = model.log_density(X).values / model.temperature_
        np.testing.assert_allclose(
            model.predict_proba(X, prior="uniform"), softmax(logits, 1), atol=1e-9
        )
        first, second = (
            closed_form["log_probability"].sel(category=parts[name]).values
            for name in ("label", "against")
        )
        np.testing.assert_allclose(parts["log_odds"], first - second, atol=1e-8)
    else:
        np.testing.assert_allclose(closed_form["density"].integrate("grid"), 1)
        mean = (closed_form["density"] * closed_form["grid"]).integrate("grid")
        assert (abs(mean - closed_form["mean"]) < 0.03 * closed_form["sd"]).all()


@each_model
@settings(max_examples=4)
@given(table=tables())
def test_the_density_of_a_feature_integrates_to_one(kind, table):
    X, label = table[0], label_for(kind, table)
    x = X["normal0"].mean() + np.sinh(np.linspace(-12, 12, 6001))
    rows = pd.DataFrame({"normal0": x}, columns=X.columns)
    density = np.exp(kind().fit(X, label).log_density(rows, label=label[0]))
    assert integrate.trapezoid(density, x) == pytest.approx(1, abs=5e-3)


@pytest.mark.slow
@each_model
@few
@given(table=tables(), scale=st.sampled_from([1e-5, 3.0, 1e7]))
def test_order_units_and_names_change_nothing(kind, table, scale):
    X, label = table[0], label_for(kind, table)
    rng = np.random.default_rng(0)
    rows, other = rng.permutation(len(X)), X[rng.permutation(X.columns)].copy()
    for name in other:
        other[name] = (
            other[name].map(dict(zip("uvwx", "dcba", strict=True)))
            if "level" in name
            else scale * (other[name] + 17)
        )
    # Renaming a class to "z" moves it to the end.
    renamed = np.where(label == "a", "z", label) if kind in CLASSIFIERS else label
    first, second = kind().fit(X, label), kind().fit(other.iloc[rows], renamed[rows])
    expected = np.roll(answers(first, X), -1 if kind in CLASSIFIERS else 0, axis=1)
    np.testing.assert_allclose(answers(second, other), expected, atol=1e-4)
    chosen = [
        {"label": values[0], "against": values[values != values[0]][0]}
        for values in (label, renamed)
    ]
    contribution = second.explain(other, **chosen[1])["contribution"].sel(feature=X.columns)
    np.testing.assert_allclose(
        contribution, first.explain(X, **chosen[0])["contribution"], atol=1e-3
    )


@pytest.mark.slow
@each_model
@few
@given(table=tables())
def test_saving_changes_nothing_and_synthetic_rows_are_valid(kind, table, tmp_path_factory):
    X, model = table[0], kind().fit(table[0], label_for(kind, table))
    path = tmp_path_factory.mktemp("models") / "model.nc"
    model.save(path)
    drawn = pmc.to_frame(model.sample(50, random_seed=0))
    assert np.isfinite(answers(model, drawn)).all() and np.isfinite(model.log_density(drawn)).all()
    for copy in (pmc.load(path), pickle.loads(pickle.dumps(model))):
        assert repr(copy) == repr(model)
        np.testing.assert_array_equal(answers(copy, X), answers(model, X))
        pd.testing.assert_frame_equal(pmc.to_frame(copy.sample(50, random_seed=0)), drawn)
