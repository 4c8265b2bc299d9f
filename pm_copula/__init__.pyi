from .closed_form.conjugate import ConjugatePrior as ConjugatePrior
from .closed_form.row_covariance import AR1 as AR1
from .data.results import to_frame as to_frame
from .distributions.copula import GaussianCopula as GaussianCopula
from .distributions.data_driven import KDE as KDE
from .distributions.data_driven import Empirical as Empirical
from .distributions.lkj import LKJCholeskyCorr as LKJCholeskyCorr
from .distributions.matrix_t import MatrixT as MatrixT
from .distributions.mglm import MGLM as MGLM
from .distributions.normal_wishart import NormalWishart as NormalWishart
from .models.cross_validation import cross_validate as cross_validate
from .models.from_draws import invert as invert
from .models.joined import CopulaClassifier as CopulaClassifier
from .models.joined import CopulaRegressor as CopulaRegressor
from .models.loading import load as load
from .models.mbi import MBIClassifier as MBIClassifier
from .models.mbi import MBIRegressor as MBIRegressor
from .models.mbi import model_probabilities as model_probabilities
from .models.metrics import score as score
from .models.yada import YADA as YADA

__version__: str
