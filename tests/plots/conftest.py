import matplotlib.pyplot as plt
import pytest

import pm_copula as pmc


@pytest.fixture(autouse=True)
def tidy_matplotlib():
    """Every plot must leave the settings as it found them."""
    plt.get_backend()
    before = dict(plt.rcParams)
    yield
    plt.close("all")
    assert dict(plt.rcParams) == before


@pytest.fixture(scope="package")
def birds(penguins):
    return penguins.dropna()


@pytest.fixture(scope="package")
def classifier(birds):
    return pmc.MBIClassifier().fit(birds, "species")


@pytest.fixture(scope="package")
def yada(birds):
    return pmc.YADA(temperature=1).fit(birds, "species")


@pytest.fixture(scope="package")
def regressor(birds):
    return pmc.MBIRegressor().fit(birds, "body_mass_g", covariates="sex")


@pytest.fixture(scope="package")
def classified(classifier, birds):
    """With one measurement hidden, so that some rows are in doubt."""
    return classifier.predict(birds.assign(bill_length_mm=float("nan")), draws=0)


@pytest.fixture(scope="package")
def regressed(regressor, birds):
    return regressor.predict(birds, draws=0)
