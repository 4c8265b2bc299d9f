"""Open a saved model."""

import os

from pm_copula.models.base import Model
from pm_copula.models.copula_classifier import CopulaClassifier
from pm_copula.models.copula_regressor import CopulaRegressor
from pm_copula.models.linear.mbi import MBIClassifier, MBIRegressor
from pm_copula.models.stored_types import STORED_TYPES
from pm_copula.models.yada.model import YADA
from pm_copula.storage import file
from pm_copula.storage.records_of_format_2 import READERS

MODELS: tuple[type[Model], ...] = (
    YADA,
    MBIClassifier,
    MBIRegressor,
    CopulaClassifier,
    CopulaRegressor,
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
    saved = file.read(path, {**STORED_TYPES, **READERS})
    model = {kind._tag: kind for kind in MODELS}[saved.kind](**saved.options)
    model.state_ = saved.state
    model.patterns_ = saved.patterns
    return model
