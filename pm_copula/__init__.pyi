from .closed_form.row_covariance import AR1 as AR1
from .distributions.copula import GaussianCopula as GaussianCopula
from .distributions.data_driven import KDE as KDE
from .distributions.data_driven import Empirical as Empirical
from .distributions.lkj import LKJCholeskyCorr as LKJCholeskyCorr
from .distributions.matrix_t import MatrixT as MatrixT
from .distributions.mglm import MGLM as MGLM
from .distributions.normal_wishart import NormalWishart as NormalWishart

__version__: str
