"""What class names mean to a model that was trained on captions, as CLIP and SigLIP were."""

from dataclasses import dataclass

import numpy as np

from dubio._arrays import Array

# Each compares texts with the pooled features of its image tower, or with a linear map of them.
MODEL_TYPES = ("siglip", "clip", "metaclip_2")
# These fit any photo a little. A name that a photo does not fit better than these says nothing about it.
BLAND_NAMES = ("thing", "image", "item", "object", "0", "B7")


@dataclass(frozen=True)
class NameVectors:
    vectors: Array  # [joint width, classes and then the bland names], times the model's own logit scale
    projection: Array | None  # [joint width, width]

    @property
    def classes(self) -> int:
        return self.vectors.shape[1] - len(BLAND_NAMES)

    def directions(self, features: Array) -> tuple[Array, Array]:
        """[width, names] for the classes, and for the bland names. Unit features times these are zero-shot logits.

        Behind a projection that holds up to a factor for each image, which is about 1 on these `features`.
        """
        directions = self.vectors
        if self.projection is not None:
            lengths = np.linalg.norm(features @ self.projection.T, axis=1)
            directions = self.projection.T @ directions * np.linalg.norm(features, axis=1).mean() / lengths.mean()
        return directions[:, : self.classes], directions[:, self.classes :]
