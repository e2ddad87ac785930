"""A backbone as a run holds it. Torch's module is built only when it is asked for."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from dubio._arrays import Array
from dubio._errors import DubioError
from dubio._models.architecture import Architecture
from dubio._processes import from_main

if TYPE_CHECKING:
    from dubio._models.backbones import Backbone

CAUSE = "<cause>"


@dataclass(eq=False)
class StoredBackbone:
    architecture: Architecture
    weights: dict[str, Array]
    precision: str | None  # of the features that the run was fitted on; None in a run that began in format 1
    tiles: int = 1  # along each side of an image
    int8_graph: bytes | None = None
    failure: str = CAUSE  # the message, around the cause, if the weights do not fit the description
    _module: "Backbone | None" = field(default=None, repr=False)

    @classmethod
    def of(cls, module: "Backbone", precision: str, tiles: int, int8_graph: bytes | None) -> Self:
        # transformers gives its weights' portable names by saving them, which it does only in the main process.
        weights = from_main(lambda: {name: tensor.cpu().numpy() for name, tensor in module.weights().items()})
        return cls(module.architecture, weights, precision, tiles, int8_graph, _module=module)

    @property
    def image_size(self) -> int:
        """The side that images are resized to."""
        return self.tiles * self.architecture.image_size

    def module(self) -> "Backbone":
        import torch

        from dubio._models.backbones import Backbone

        if self._module is None:
            try:
                with torch.random.fork_rng(devices=[]):  # Building a network draws random numbers.
                    weights = {name: torch.from_numpy(array) for name, array in self.weights.items()}
                    self._module = Backbone.restored(self.architecture, weights)
            except Exception as error:  # Each library refuses a wrong description in its own way.
                raise DubioError(self.failure.replace(CAUSE, str(error)[:300])) from error
        return self._module
