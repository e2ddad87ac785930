"""What `--method` names. To add one, write a module with a subclass of `Method`, and list it here."""

from dubio._engine.methods.base import Method
from dubio._engine.methods.cnlcu import ConcernedCoTeaching
from dubio._engine.methods.coteaching import CoTeaching
from dubio._engine.methods.cross_entropy import CrossEntropy
from dubio._engine.methods.elr import EarlyLearning
from dubio._engine.methods.evidential import Evidential
from dubio._engine.methods.gls import GeneralisedSmoothing
from dubio._engine.methods.logistic_normal import LogisticNormal
from dubio._engine.methods.lvcm import LatentVariable
from dubio._engine.methods.s2e import SearchedCoTeaching
from dubio._engine.methods.uanll import SquaredError, UncertaintyAware
from dubio._settings import MethodName, TrainSettings

METHODS: dict[MethodName, type[Method]] = {
    "uanll": UncertaintyAware,
    "ce": CrossEntropy,
    "mse": SquaredError,
    "coteaching": CoTeaching,
    "cnlcu": ConcernedCoTeaching,
    "s2e": SearchedCoTeaching,
    "lvcm": LatentVariable,
    "ln": LogisticNormal,
    "gls": GeneralisedSmoothing,
    "evidential": Evidential,
    "elr": EarlyLearning,
}


def method_for(settings: TrainSettings, classes: int) -> Method:
    return METHODS[settings.method](classes, settings)
