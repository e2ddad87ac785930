"""What `--method` names. To add one, write a module with a subclass of `Method`, and list it here."""

from dubio._models.readouts import Readout
from dubio._settings import MethodName, TrainSettings
from dubio._torch.models.backbones import Backbone
from dubio._torch.models.classifier import Classifier
from dubio._torch.models.heads import Head
from dubio._torch.training.methods.base import Method
from dubio._torch.training.methods.cnlcu import ConcernedCoTeaching
from dubio._torch.training.methods.coteaching import CoTeaching
from dubio._torch.training.methods.elr import EarlyLearning
from dubio._torch.training.methods.evidential import Evidential
from dubio._torch.training.methods.forward_correction import CrossEntropy
from dubio._torch.training.methods.gls import GeneralisedSmoothing
from dubio._torch.training.methods.logistic_normal import LogisticNormal
from dubio._torch.training.methods.lvcm import LatentVariable
from dubio._torch.training.methods.s2e import SearchedCoTeaching
from dubio._torch.training.methods.uanll import SquaredError, UncertaintyAware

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


def classifier_for(backbone: Backbone, head: Head, classes: int, settings: TrainSettings) -> Classifier:
    return Classifier(backbone, head, Readout.of(settings, classes))
