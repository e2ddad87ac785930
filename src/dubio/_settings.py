"""Each option, defined once for Python, the command line and the config file."""

import difflib
import math
import numbers
import os
import tomllib
import types
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin

from dubio._errors import ArgumentError, DubioError

VoteRule = Literal["mean", "mode", "confidence", "certainty", "confidence-hard", "certainty-hard"]
MethodName = Literal["uanll", "ce", "mse", "coteaching", "cnlcu", "s2e", "lvcm", "ln", "gls", "evidential", "elr"]
NoveltyName = Literal["neighbours", "gmm"]
ProfileName = Literal["paper", "cpu", "cpu-long"]
RowName = Literal[MethodName, "ensemble", "dubio"]
NoiseName = Literal["two-way", "one-way", "symmetric", "pair-flip", "aggregate", "random1", "worst"]

# Networks that are trained from scratch, and by how much each divides the paper's width.
SCRATCH_MODELS = {"cnn9": 1, "cnn9-small": 4}
CAPTIONED_MODEL = "google/siglip-base-patch16-224"  # the stronger model that messages suggest; it reads class names
INT8_DEVICE = "cpu-int8"
DEFAULT_MAX_ERROR = 0.05
DEFAULT_BINS = 15
MAX_CLASSES = 2_000  # The noise model has an entry for every pair.
MAX_LABELS = 5_000_000  # Each takes some kilobytes of memory, for its path, digests and measures.

_CLEAR_SWITCHES = ("0", "1", "np.False_", "np.True_")
_CORRECTED_METHODS = ("uanll", "ce", "mse")
# Options that only some methods have.
_METHODS_WITH = {
    "smoothing": (*_CORRECTED_METHODS, "gls"),
    "forget_rate": ("coteaching", "cnlcu"),
    "trials": ("s2e",),
    "temperature": ("lvcm", "ln"),
    "elr_weight": ("elr",),
}
_RANGES: dict[str, tuple[float, float]] = {
    "image_size": (8, 2048),
    "epochs": (1, 100_000),
    "batch_size": (2, 65_536),
    "learning_rate": (1e-9, 10),
    "seed": (0, 2**32 - 1),
    "crop_scale": (0.01, 1),
    "smoothing": (-8, 0.9),
    "forget_rate": (0, 0.95),
    "trials": (1, 1000),
    "temperature": (0.01, 100),
    "elr_weight": (0, 100),
    "ensemble": (1, 100),
    "blocks": (1, 1000),
    "tiles": (1, 4),
    "rate": (0, 1),
    "max_error": (0.0001, 0.9),
    "views": (1, 1000),
    "bins": (1, 10_000),
    "threshold": (0, 1),
}


@dataclass(frozen=True, kw_only=True)
class _Validated:
    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, validated(field.name, getattr(self, field.name), field.type))


@dataclass(frozen=True, kw_only=True)
class TableColumns(_Validated):
    path_column: str | None = None
    """The table's column of image paths, if it is not found by itself."""
    label_column: str | None = None
    """The table's column of labels, if it is not found by itself. Several: counts:a,b or raters:a,b or one-hot:a,b."""
    annotator: str | None = None
    """A column that says who gave each label. The rows of one image are then those people's votes."""


@dataclass(frozen=True, kw_only=True)
class TrainSettings(TableColumns):
    model: str = "facebook/dinov2-small"
    """A Hugging Face id, a timm name, a local folder, or cnn9 (or cnn9-small) to train from scratch."""
    multi_label: bool = False
    """An image may have several tags, or none. Join them by ; or | or a comma, list them, or mark each with 0 or 1."""
    finetune: bool = False
    """Train the pretrained network too, starting from the head. It is kept only if held-out images favour it."""
    blocks: int | None = None
    """With --finetune, train only this many of the network's last blocks. A CPU can afford 2. By default all of it."""
    method: MethodName = "uanll"
    """The loss. uanll, ce and mse learn through the noise model; the rest are the paper's comparison methods."""
    ensemble: int = 1
    """Train this many networks, and average their probabilities. Needs --finetune or a model from scratch."""
    image_size: int | None = None
    """Side of the square that images are resized to. By default the model's own."""
    tiles: int | None = None
    """Also look at each image in this many tiles a side, for small details. By default 2 if a trial favours it."""
    epochs: int | None = None
    """Passes over the training images. By default chosen from their number."""
    batch_size: int | None = None
    """Images in a training step. By default chosen from the way of training."""
    learning_rate: float | None = None
    """Peak learning rate. By default chosen from the way of training."""
    smoothing: float | None = None
    """Label smoothing. By default 0.4, or 0 with --method ce. With --method gls it may be negative."""
    forget_rate: float | None = None
    """For coteaching and cnlcu: the share of each batch to leave out. By default that of wrong labels, as estimated."""
    trials: int | None = None
    """For s2e: how many schedules to try, each by a whole training. By default 12."""
    temperature: float | None = None
    """For lvcm and ln: the temperature of the softmax. By default 1."""
    elr_weight: float | None = None
    """For elr: the weight of the pull toward earlier predictions. By default 3; 1 suits look-alike mistakes."""
    seed: int = 0
    """Seed of the splits, the training and the search for views."""
    device: str = "auto"
    """auto takes a GPU, or the fastest precision that suits the images. Or cpu (float32), cpu-int8, cuda:1, mps."""
    mixed_precision: bool | None = None
    """Run the network in 16 bits, in torch. By default on CUDA, and where --device auto finds it best on a CPU."""
    flip: bool = True
    """Mirror images in training and in views. It is switched off if a trial shows that left and right matter."""
    crop_scale: float = 0.4
    """The smallest share of an image's area that a random crop keeps."""
    tune: bool = True
    """Search for crops and a voting rule that beat the whole image alone."""
    noise_model: bool = True
    """Allow for wrong labels. With --no-noise-model, training and calibration take every label as true."""
    balance: bool = False
    """Treat all classes as equally common, so that rare ones are not passed over."""
    novelty: NoveltyName = "neighbours"
    """How unfamiliar images are found: by their nearest training images, or by a Gaussian mixture's density."""
    max_error: float = DEFAULT_MAX_ERROR
    """The share of wrong answers to accept. Stored as the default for predictions."""
    max_miss: tuple[str, ...] = ()
    """CLASS=RATE: the share of that class's images that may get an ok answer of another class. Stored likewise."""
    group: str | None = None
    """A column, such as patient or product, whose images must not be split between training and validation."""

    @property
    def from_scratch(self) -> bool:
        return self.model in SCRATCH_MODELS

    @property
    def frozen(self) -> bool:
        return not (self.finetune or self.from_scratch)

    def without_finetuning(self) -> "TrainSettings":
        """The schedule that was chosen for a whole network would not suit a head."""
        whole: dict[str, Any] = dict.fromkeys(("blocks", "epochs", "batch_size", "learning_rate"))
        return replace(self, finetune=False, ensemble=1, **whole) if self.finetune else self

    @property
    def corrected(self) -> bool:
        """Whether the loss is taken through the noise model."""
        return self.noise_model and self.method in _CORRECTED_METHODS

    @property
    def needs_transition(self) -> bool:
        return self.corrected or (self.method in _METHODS_WITH["forget_rate"] and self.forget_rate is None)


@dataclass(frozen=True, kw_only=True)
class AnswerSettings(_Validated):
    max_error: float | None = None
    """The share of wrong answers to accept among those marked ok. By default the run's own, usually 0.05."""
    max_miss: tuple[str, ...] = ()
    """CLASS=RATE: the share of that class's images that may get an ok answer of another class. 1 lifts a limit."""
    views: int | None = None
    """Draw exactly this many views of every image: the whole image, then crops. By default as tuning chose."""
    vote: VoteRule | None = None
    """How views are combined. By default as tuning chose."""


@dataclass(frozen=True, kw_only=True)
class ReproduceSettings(_Validated):
    data: str | None = None
    """A folder with CIFAR-10's binary files. They are downloaded into it, or into the cache, if they are missing."""
    profile: ProfileName = "cpu"
    """paper is the exact protocol, which needs a GPU. cpu takes minutes a cell. cpu-long trains until it memorises."""
    out: str = "runs/reproduce"
    """The folder for the cells, tables and figures. A cell that is there already is skipped."""
    method: tuple[RowName, ...] = ()
    """Run only these rows. mse is the paper's ablation, and dubio its noise-aware training at the same budget."""
    noise: NoiseName = "two-way"
    """two-way and one-way swap look-alike classes. aggregate, random1 and worst are CIFAR-10N's human labels."""
    rate: tuple[float, ...] = ()
    """Run only these rates of noise, such as 0.4."""
    seed: tuple[int, ...] = ()
    """Run only these seeds."""
    tables_only: bool = False
    """Run nothing, and make the tables and figures from the cells that there are."""
    device: str = "auto"
    """auto, cpu, cuda, cuda:1 or mps."""


def train_settings(options: dict[str, Any], config: str | os.PathLike[str] | None = None) -> TrainSettings:
    """Settings from `options`, then from the config file, then the defaults."""
    from_file = {} if config is None else _read_config(user_path("config", config))
    _refuse_unknown(options, "")
    settings = TrainSettings(**{**from_file, **options})
    _refuse_senseless(settings)
    return settings


def validated(name: str, value: Any, kind: Any) -> Any:
    """The value as a plain `kind`, or an error that names the option."""
    flag = "--" + name.replace("_", "-")
    if name == "max_miss":
        return tuple(f"{label}={rate!r}" for label, rate in sorted(miss_rates(value).items()))
    if get_origin(kind) in (types.UnionType, Union):
        return None if value is None else validated(name, value, get_args(kind)[0])
    if get_origin(kind) is tuple:
        return tuple(validated(name, each, get_args(kind)[0]) for each in value)
    if get_origin(kind) is Literal:
        if not isinstance(value, str) or value not in get_args(kind):
            raise ArgumentError(f"{flag} must be one of {', '.join(get_args(kind))}, not {value!r}.")
        return value
    if kind is str and isinstance(value, os.PathLike):
        return os.fspath(value)
    if name == "device" and type(value).__name__ == "device":  # This is torch's, which is too slow to import here.
        return str(value).replace("cpu:0", "cpu").replace("mps:0", "mps")
    accepted = {int: numbers.Integral, float: numbers.Real}.get(kind, kind)
    if not isinstance(value, accepted) or (isinstance(value, bool) and kind is not bool):
        wanted = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}[kind]
        raise ArgumentError(f"{flag} must be {wanted}, not {value!r}.")
    low, high = _RANGES.get(name, (-math.inf, math.inf))
    if name in _RANGES and not low <= kind(value) <= high:
        hint = " It is a fraction: 0.05 means 5%." if name in ("max_error", "rate") else ""
        raise ArgumentError(f"{flag} must be between {low:,} and {high:,}, not {value}.{hint}")
    return kind(value)


def miss_rates(limits: Any) -> dict[str, float]:
    """Each class's accepted share of misses, from a dict, or from texts such as `defective=0.02`."""
    texts = [limits] if isinstance(limits, str) else limits or ()
    if isinstance(limits, Mapping):
        texts = [f"{label}={rate}" for label, rate in limits.items()]
    try:
        rates = {label: float(rate) for label, rate in (text.rsplit("=", 1) for text in texts)}
    except (AttributeError, TypeError, ValueError) as error:
        raise ArgumentError(
            f"--max-miss takes a class and a rate, as in defective=0.02 or {{'defective': 0.02}}, not {limits!r:.100}."
        ) from error
    for label, rate in rates.items():
        if not _RANGES["max_error"][0] <= rate <= 1:
            raise ArgumentError(
                f"--max-miss must be between 0.0001 and 1, not {label}={rate:g}. It is a fraction: 0.05 means 5%."
            )
    return rates


def switch(name: str, value: Any) -> bool:
    """A flag of a call, for which None, 0, 1 and NumPy's booleans are clear too. The text "no" would count as true."""
    return bool(value) if value is None or repr(value) in _CLEAR_SWITCHES else validated(name, value, bool)


def column_name(argument: str, name: object) -> str | None:
    """A DataFrame's columns may be numbers."""
    return str(name) if isinstance(name, int) else validated(argument, name, str | None)


def user_path(name: str, value: Any, wanted: str = "a path") -> Path:
    """The value as a path with any `~` expanded, or an error that names the argument."""
    flag = "--" + name.replace("_", "-")
    text = os.fspath(value) if isinstance(value, str | os.PathLike) else None
    if not isinstance(text, str) or "\0" in text:
        raise ArgumentError(f"{flag} must be {wanted}, not {value!r:.100}.")
    try:
        return Path(text).expanduser()
    except RuntimeError as error:
        if os.path.lexists(Path(text).parts[0]):
            return Path(text)
        raise DubioError(
            f"{text} starts with the home folder of '{Path(text).parts[0][1:]}', and there is no such user. "
            f"Write ~/{text[1:]} for your own, or ./{text} for a name that starts with ~."
        ) from error


def _refuse_senseless(settings: TrainSettings) -> None:
    if settings.multi_label:
        _refuse_for_tags(settings)
    if settings.finetune and settings.from_scratch:
        raise ArgumentError(f"{settings.model} has no pretrained weights to fine-tune. Leave out --finetune.")
    if (settings.tiles or 1) > 1 and not settings.frozen:
        raise ArgumentError("--tiles is for a frozen backbone. To train one on more detail, raise --image-size.")
    if settings.blocks and not settings.finetune:
        raise ArgumentError("--blocks says how much of the network --finetune trains. Pass --finetune too.")
    for name, methods in _METHODS_WITH.items():
        if getattr(settings, name) is not None and settings.method not in methods:
            raise ArgumentError(
                f"--method {settings.method} has no --{name.replace('_', '-')}. "
                f"Leave it out, or choose a method that has: {', '.join(methods)}."
            )
    if (settings.smoothing or 0) < 0 and settings.method != "gls":
        raise ArgumentError("A negative --smoothing needs the warm-up of --method gls, or training runs away.")
    if settings.ensemble > 1 and settings.frozen:
        raise ArgumentError(
            "Heads on one frozen backbone learn the same, and five are averaged already. "
            "Use --ensemble with --finetune, or with --model cnn9."
        )
    if settings.needs_transition and not settings.noise_model:
        raise ArgumentError(
            f"With --no-noise-model nothing estimates the share of wrong labels, which --method {settings.method} "
            "needs. Pass it as --forget-rate."
        )


def _refuse_for_tags(settings: TrainSettings) -> None:
    whole = "it trains a whole network for one class an image, and tags are learnt on a frozen backbone"
    reasons = {
        f"--method {settings.method}": (
            settings.method not in _CORRECTED_METHODS,
            "it is defined for classes that exclude each other",
        ),
        "--finetune": (settings.finetune, whole),
        f"--model {settings.model}": (settings.from_scratch, whole),
        "--smoothing": (settings.smoothing, "it would pull every rare tag toward one half"),
        "--balance": (settings.balance, "rare tags have a promise of their own, and --max-miss limits any one tag"),
    }
    for option, (given, reason) in reasons.items():
        if given:
            raise ArgumentError(f"{option} does not go with --multi-label, as {reason}. Leave it out.")


def _read_config(file: Path) -> dict[str, Any]:
    try:
        table = tomllib.loads(file.read_text("utf-8-sig"))
    except OSError as error:
        raise DubioError(f"Cannot read the config file {file}: {error.strerror}.") from error
    except ValueError as error:
        raise DubioError(f'{file} is not TOML in UTF-8: {error}. Write lines such as: method = "ce"') from error
    options = {key.replace("-", "_"): value for key, value in table.items()}
    _refuse_unknown(options, f" in {file}")
    return options


def _refuse_unknown(options: dict[str, Any], where: str) -> None:
    known = [field.name for field in fields(TrainSettings)]
    for name in options.keys() - known:
        close = difflib.get_close_matches(name, known, 1)
        cure = f"Did you mean '{close[0]}'?" if close else f"The options are: {', '.join(known)}."
        raise DubioError(f"There is no option '{name}'{where}. {cure}")
