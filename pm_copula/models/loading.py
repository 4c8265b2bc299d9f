"""Open a saved model."""

import os

from pm_copula.closed_form.basis import Basis
from pm_copula.closed_form.class_noise import ClassNoise
from pm_copula.closed_form.conjugate import ConjugatePrior, Posterior, Shrinkage
from pm_copula.closed_form.copulas import Copulas
from pm_copula.closed_form.curve import Curve
from pm_copula.closed_form.discriminant import Discriminant
from pm_copula.closed_form.layout import Layout
from pm_copula.closed_form.marginals import Marginals
from pm_copula.closed_form.moments import Moments
from pm_copula.closed_form.tally import Tally
from pm_copula.closed_form.typicality import Reference
from pm_copula.closed_form.warp import Warp
from pm_copula.data import storage
from pm_copula.data.coding import Coding
from pm_copula.data.column import Column
from pm_copula.data.schema import Schema
from pm_copula.models.base import Model
from pm_copula.models.copula_fit import CopulaFit
from pm_copula.models.design import Design
from pm_copula.models.estimation import Estimate
from pm_copula.models.joined import CopulaClassifier, CopulaRegressor
from pm_copula.models.linear_fit import LinearFit
from pm_copula.models.mbi import MBIClassifier, MBIRegressor
from pm_copula.models.yada import YADA

MODELS: tuple[type[Model], ...] = (
    YADA,
    MBIClassifier,
    MBIRegressor,
    CopulaClassifier,
    CopulaRegressor,
)
# A file can build only these. Their names and fields are the file format: changing one needs a new
# format number and a migration.
STORED = (
    *(Basis, ClassNoise, Coding, Column, ConjugatePrior, CopulaFit, Copulas, Curve, Design),
    *(Discriminant, Estimate, Layout, LinearFit, Marginals, Moments, Posterior, Reference, Schema),
    *(Shrinkage, Tally, Warp),
)


def load(path: str | os.PathLike) -> Model:
    """Open a model that ``save`` wrote. No code from the file is run.

    Parameters
    ----------
    path : path-like
        The netCDF file.

    Returns
    -------
    YADA, MBIClassifier, MBIRegressor, CopulaClassifier or CopulaRegressor

    Examples
    --------
    >>> import tempfile
    >>> import pm_copula as pmc
    >>> from sklearn.datasets import load_iris
    >>> iris = load_iris(as_frame=True).frame
    >>> path = tempfile.mkdtemp() + "/iris.nc"
    >>> pmc.YADA().fit(iris, "target").save(path)
    >>> pmc.load(path).classes_.tolist()
    [0, 1, 2]
    """
    name, options, state = storage.read(path, STORED)
    model = {kind.__name__: kind for kind in MODELS}[name](**options)
    model.state_ = state
    return model
