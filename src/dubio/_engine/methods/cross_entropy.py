"""Cross-entropy, the paper's baseline."""

from torch import Tensor

from dubio._engine.methods.base import Batch
from dubio._engine.methods.corrected import Corrected


class CrossEntropy(Corrected):
    default_smoothing = 0.0

    def losses(self, batch: Batch) -> Tensor:
        predictions, targets = self.predictions_and_targets(batch)
        if self.transition is None:
            return -(targets * batch.outputs.log_softmax(-1)).sum(-1)
        return -(targets * (predictions + 1e-12).log()).sum(-1)
