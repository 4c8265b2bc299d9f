"""The scripts that reproduce the papers, run as a user would run them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
SCRIPTS = sorted(
    f"{paper}/{path.stem}"
    for paper in ("mbi", "yada")
    for path in (ROOT / "examples" / paper).glob("*.py")
)


def source(script):
    return (ROOT / "examples" / f"{script}.py").read_text(encoding="utf-8")


def launch(script, folder, data=None):
    environment = {k: v for k, v in os.environ.items() if k != "PM_COPULA_DATA"}
    environment |= {"MPLBACKEND": "Agg"} | ({"PM_COPULA_DATA": str(data)} if data else {})
    command = [sys.executable, ROOT / "examples" / f"{script}.py"]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


class Output(str):
    def after(self, start):
        """Return the numbers that follow `start` on the one line that begins with it."""
        [rest] = re.findall(rf"^{re.escape(start)}(.*)$", self, re.MULTILINE)
        return [float(number) for number in re.findall(r"-?\d+\.?\d*(?:e-?\d+)?", rest)]


@pytest.fixture
def run(request, tmp_path):
    """Run a script, check that it saves just these plots, and return what it prints."""

    def run(script, *plots):
        data = request.getfixturevalue("shared") if "PM_COPULA_DATA" in source(script) else None
        done = launch(script, tmp_path, data and data.resolve())
        print(done.stdout)
        assert done.returncode == 0, done.stderr
        assert not re.search(r"examples.*Warning", done.stderr), done.stderr
        assert {path.name for path in tmp_path.iterdir()} == {f"{plot}.png" for plot in plots}
        for path in tmp_path.iterdir():
            assert plt.imread(path)[..., :3].std() > 0.05, f"{path.name} is blank"
        return Output(done.stdout)

    return run


@pytest.mark.parametrize("script", SCRIPTS)
def test_every_script_is_documented_and_tested(script):
    assert f"examples/{script}.py" in (ROOT / "docs" / "papers.md").read_text(encoding="utf-8")
    assert f"test_{script.replace('/', '_')}" in globals()


@pytest.mark.parametrize("script", [s for s in SCRIPTS if "PM_COPULA_DATA" in source(s)])
def test_a_script_asks_for_the_data_folder(script, tmp_path):
    done = launch(script, tmp_path)
    assert done.returncode == 1
    assert "Set PM_COPULA_DATA" in done.stderr
    assert "Traceback" not in done.stderr


def test_mbi_two_classes(run):
    rows = run("mbi/two_classes", "two_classes").strip().splitlines()[-9:]
    for row in rows:
        _, _, accuracy, best = map(float, row.split())
        assert accuracy == pytest.approx(best, abs=0.07)


def test_mbi_confound(run):
    output = run("mbi/confound", "confound")
    ignored, modelled, removed = (
        output.after(name)[0]
        for name in ("MBI, z ignored", "MBI, z as a covariate", "SVM, z regressed out")
    )
    assert ignored > modelled > removed + 0.05


def test_mbi_three_classes(run):
    output = run("mbi/three_classes", "three_classes")
    uniform = output.after("MBI, uniform prior")
    assert uniform == pytest.approx(output.after("SVM"), abs=0.02)
    assert all(output.after(f"MBI, 2/3 on {name}") < uniform for name in "ABC")


def test_mbi_correlated_rows(run):
    output = run("mbi/correlated_rows", "correlated_rows")
    assert min(output.after("correlation")) > 0.9
    mbi, svm = output.after("share outside [-1, 1]")
    assert mbi == 0 < svm
    assert output.after("coverage of MBI's 90% intervals") == pytest.approx([0.9], abs=0.05)


def test_mbi_skulls(run):
    output = run("mbi/skulls", "skulls")
    assert [output.after(f"{n} epochs")[0] for n in (5, 3, 2)] == [0.287, 0.567, 0.733]


def test_mbi_mnist(run):
    output = run("mbi/mnist", "mnist", "mnist_cases")
    auto, flat, svm = output.after("600 ")
    assert flat + 0.1 < auto < svm
    assert output.after("60000")[1] == 0.8762
    assert output.after("mean probability of the predicted digit")[0] > 0.9


def test_mbi_birth_weights(run):
    output = run("mbi/birth_weights", "birth_weights")
    chance = output.after("chance")
    assert all(a > b + 0.1 for a, b in zip(output.after("MBI"), chance, strict=True))
    assert output.after("SVM, covariates regressed out") == pytest.approx(chance, abs=0.03)


def test_mbi_brain_age(run):
    output = run("mbi/brain_age", "brain_age", "brain_age_densities")
    errors = [output.after(f"MBI, {name} prior")[1] for name in ("empirical", "fitted", "uniform")]
    assert errors == sorted(errors)
    assert errors[0] < output.after("SVM")[1]


def test_mbi_comparison(run):
    output = run("mbi/comparison", "comparison")
    mbi, lda, naive = (output.after(name) for name in ("MBI ", "LDA", "naive Bayes"))
    # LDA is the same model, so this also holds the script's RGA to that of pmc.score.
    assert mbi[::2] == pytest.approx(lda, abs=1e-3)
    assert all(a > b for a, b in zip(lda, naive, strict=True))
    assert mbi == pytest.approx(output.after("logistic or linear"), abs=0.01)


def test_yada_phoneme(run):
    output = run("yada/phoneme", "phoneme")
    assert output.after("features ah1")[2] > 1
    assert output.after("scores   ah1") == pytest.approx([0, 1, 0], abs=0.05)
    assert output.after("largest error of the round trip")[0] < 1e-8


def test_yada_iris(run):
    output = run("yada/iris", "iris_regions", "iris_confidence", "iris_samples")
    assert all(output.after(rule)[0] > 0.9 for rule in ("likelihood", "mahalanobis", "ensemble"))
    for k, species in enumerate(["setosa", "versicolor", "virginica"]):
        p_values = output.after(species)
        assert p_values.pop(k) > 0.25
        assert max(p_values) < 0.05
    spreads = [output.after(f"mass {mass}:")[0] for mass in (0.005, 0.1, 0.5, 1)]
    assert spreads == sorted(spreads)


def test_yada_breast_cancer(run):
    output = run("yada/breast_cancer", "breast_cancer_explanation", "breast_cancer_synthetic")
    assert output.after("log odds of malignant")[0] > 3
    assert "leading by marginal likelihood: smoothness error" in output
    assert output.after("mean error of the synthetic rank correlations")[0] < 0.07


def test_yada_tails(run):
    output = run("yada/tails", "tails")
    assert [0] < output.after("gaussian") < output.after("exponential") < output.after("lognormal")


@pytest.mark.long
def test_yada_mnist(run):
    output = run("yada/mnist", "mnist_divergence", "mnist_explanations", "mnist_digits")
    assert output.after("divergence of draws")[-2:] == [0, 1]
    assert output.after("divergence of test images")[-2:] == [0, 1]
    assert output.after("share of test images with p < 0.05") == pytest.approx([0.05], abs=0.025)
    assert output.after("accuracy on those") < output.after("accuracy on the others")


def test_yada_novelty(run):
    output = run("yada/novelty", "novelty")
    yada, plain = output.after("YADA distance, KDE"), output.after("plain Mahalanobis")
    assert all(a > max(b, 0.8) for a, b in zip(yada, plain, strict=True))
    assert output.after("share of digits 0-4 with p < 0.05") == pytest.approx([0.05], abs=0.025)
    assert output.after("share of digits 5-9 with p < 0.05")[0] > 0.4


@pytest.mark.long
def test_yada_bone_marrow(run):
    output = run("yada/bone_marrow", "bone_marrow")
    real, honest = output.after("real rows only"), output.after("generator fitted in the fold")
    assert real[0] > real[1] + 0.1
    assert all(ours < plain + 0.05 for ours, plain in zip(honest, real, strict=True))
    assert sum(output.after("generator fitted on all")) > sum(honest)
