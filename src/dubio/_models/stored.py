"""A backbone as a run holds it. Torch's module is built only when it is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from dubio._arrays import Array
from dubio._errors import DubioError
from dubio._models import dinov2
from dubio._models.architecture import Architecture
from dubio._processes import from_main
from dubio._torch_extra import require_torch

if TYPE_CHECKING:
    from dubio._torch.models.backbones import Backbone

CAUSE = "<cause>"


@dataclass(eq=False)
class StoredBackbone:
    architecture: Architecture
    weights: Mapping[str, Array]
    precision: str | None  # of the features that the run was fitted on; None before that, and for format 1
    tiles: int = 1  # along each side of an image
    int8_graph: bytes | None = None
    failure: str = CAUSE  # the message, around the cause, if the weights do not fit the description
    _module: "Backbone | None" = field(default=None, repr=False)

    @classmethod
    def of(cls, module: "Backbone") -> Self:
        # transformers gives its weights' portable names by saving them, which it does only in the main process.
        weights = from_main(lambda: {name: tensor.cpu().numpy() for name, tensor in module.weights().items()})
        return cls(module.architecture, weights, None, _module=module)

    def __getstate__(self) -> dict[str, Any]:
        """The module may be on a GPU that the reader lacks, and the weights are enough to build it again."""
        return vars(self) | {"_module": None}

    @property
    def image_size(self) -> int:
        """The side that images are resized to."""
        return self.tiles * self.architecture.image_size

    @property
    def is_dinov2(self) -> bool:
        """Whether it runs on a CPU without torch."""
        return dinov2.is_dinov2(self.architecture)

    def is_convolutional(self) -> bool:
        return not self.is_dinov2 and self.module().is_convolutional()

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two backbones only if they give the same features."""
        if self.is_dinov2:
            return dinov2.fingerprint(self.architecture, self.dinov2_weights())
        return self.module().fingerprint()

    def dinov2_weights(self) -> dict[str, Array]:
        try:
            return dinov2.checked_weights(self.architecture, self.weights)
        except (ValueError, TypeError, LookupError, ArithmeticError) as error:
            raise self._refusal(error) from error

    def module(self) -> "Backbone":
        if self._module is None:
            require_torch("This run's backbone")
            from dubio._torch.models.backbones import Backbone

            try:
                self._module = Backbone.from_arrays(self.architecture, self.weights)
            except Exception as error:  # Each library refuses a wrong description in its own way.
                raise self._refusal(error) from error
        return self._module

    def _refusal(self, error: Exception) -> DubioError:
        return DubioError(self.failure.replace(CAUSE, str(error)[:300]))
