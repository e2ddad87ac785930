"""From features to logits, with the log-variance as one more output for a method that has it."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

MAX_LANDMARKS = 1024
_SMALLEST_EIGENVALUE = 1e-4


class KernelMap(nn.Module):
    """Nyström coordinates for the kernel exp(cosine − 1) on centred features. A linear head on them bends a little."""

    centre: Tensor
    landmarks: Tensor
    projection: Tensor
    offset: Tensor

    def __init__(self, width: int, landmarks: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("landmarks", torch.zeros(landmarks, width))
        self.register_buffer("projection", torch.zeros(landmarks, landmarks))
        self.register_buffer("offset", torch.zeros(landmarks))

    def fit(self, features: Tensor) -> None:
        """Fitting needs no labels. The coordinates come out centred and uncorrelated, which suits Adam."""
        self.centre = features.mean(0)
        sample = features[torch.randperm(len(features))[: 8 * MAX_LANDMARKS]]
        self.landmarks = functional.normalize(sample[: len(self.landmarks)] - self.centre, dim=1)
        values, vectors = torch.linalg.eigh((self.landmarks.double() @ self.landmarks.double().T - 1).exp())
        self.projection = (vectors * values.clamp(min=_SMALLEST_EIGENVALUE).rsqrt()).float()
        similarities = self._similarities(sample)
        self.offset = similarities.mean(0)
        coordinates = (similarities - self.offset) @ self.projection
        self.projection = self.projection @ torch.linalg.eigh((coordinates.T @ coordinates).double())[1].float()

    def forward(self, features: Tensor) -> Tensor:
        return (self._similarities(features) - self.offset) @ self.projection

    def _similarities(self, features: Tensor) -> Tensor:
        return (functional.normalize(features - self.centre, dim=-1) @ self.landmarks.T - 1).exp()


class NameEvidence(nn.Module):
    """Adds the zero-shot logits of the class names to a head's."""

    directions: Tensor
    offsets: Tensor
    head_weight: Tensor

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("directions", torch.zeros(width, classes))
        self.register_buffer("offsets", torch.zeros(classes))
        self.register_buffer("head_weight", torch.ones(1))

    def forward(self, outputs: Tensor, features: Tensor) -> Tensor:
        """`outputs` [members, images, logits and any log-variance] are for `features` [images, width]."""
        classes, named = len(self.offsets), functional.normalize(features, dim=-1) @ self.directions + self.offsets
        return torch.cat([self.head_weight * outputs[..., :classes] + named, outputs[..., classes:]], -1)


class Head(nn.Module):
    """Linear maps side by side, one for each member: features [images, width] to [members, images, outputs]."""

    def __init__(self, width: int, outputs: int, members: int = 1, landmarks: int = 0, names: int = 0) -> None:
        super().__init__()
        self.shape = {"width": width, "outputs": outputs, "members": members, "landmarks": landmarks, "names": names}
        self.names = NameEvidence(width, names) if names else None  # The classifier applies it, after the readout.
        self.kernel = KernelMap(width, landmarks) if landmarks else None
        self.weight = nn.Parameter(torch.zeros(landmarks or width, members, outputs))
        self.bias = nn.Parameter(torch.zeros(members, outputs))

    @classmethod
    def joined(cls, heads: Sequence["Head"]) -> Self:
        """A member for each head, on their features side by side."""
        first = heads[0].shape
        joined = cls(len(heads) * first["width"], first["outputs"], len(heads))
        joined.weight.data[:] = torch.block_diag(*(head.weight[:, 0].cpu() for head in heads)).view_as(joined.weight)
        joined.bias.data[:] = torch.cat([head.bias.cpu() for head in heads])
        return joined

    def add_names(self, names: NameEvidence) -> None:
        self.shape, self.names = self.shape | {"names": len(names.offsets)}, names

    def jitter(self) -> None:
        """Adds the random first values of a `torch.nn.Linear`."""
        for parameter in (self.weight, self.bias):
            parameter.data += (2 * torch.rand_like(parameter) - 1) / len(self.weight) ** 0.5

    def keep_first(self, members: int) -> None:
        self.shape = self.shape | {"members": members}
        self.weight, self.bias = nn.Parameter(self.weight[:, :members].clone()), nn.Parameter(self.bias[:members])

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features if self.kernel is None else self.kernel(features))

    def fit_kernel(self, features: Tensor) -> Tensor:
        """Returns the coordinates that `linear` takes, so that training works them out only once."""
        assert self.kernel is not None
        self.kernel.fit(features)
        coordinates = torch.empty(len(features), len(self.weight))
        for part, place in zip(features.split(MAX_LANDMARKS), coordinates.split(MAX_LANDMARKS), strict=True):
            place.copy_(self.kernel(part))
        return coordinates

    def linear(self, coordinates: Tensor) -> Tensor:
        flat = torch.addmm(self.bias.flatten(), coordinates, self.weight.flatten(1))
        return flat.unflatten(1, self.bias.shape).transpose(0, 1)
