"""What people write today around a trained network. Each takes dubio's own network, so that only the loop differs."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import ttach
from cleanlab.filter import find_label_issues
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize
from torch import Tensor, nn
from torchvision.transforms import v2

from dubio._models.pretrained import fetch_backbone
from dubio._run.run import Run

_BATCH_SIZE = 8  # faster than 32 on a CPU
_TO_TENSOR = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
_BICUBIC = v2.InterpolationMode.BICUBIC


class Probabilities(nn.Module):
    def __init__(self, run: Run) -> None:
        super().__init__()
        self.backbone, self.head, self.calibration = run.backbone.module().eval(), run.head, run.calibration
        self.size = run.backbone.image_size

    def forward(self, images: Tensor) -> Tensor:
        logits = self.head.rows(self.backbone(images).numpy())[:, :-1]
        return torch.from_numpy(self.calibration.probabilities(logits))


def one_view(network: Probabilities, paths: Sequence[str]) -> np.ndarray:
    return _in_batches(network, paths, network.size)


@torch.no_grad()
def fifty_crops(network: Probabilities, paths: Sequence[str]) -> np.ndarray:
    crop = v2.RandomResizedCrop(network.size, (0.4, 1), interpolation=_BICUBIC)
    view, means = v2.Compose([crop, v2.RandomHorizontalFlip(), _TO_TENSOR]), []
    torch.manual_seed(0)
    for path in paths:
        image = Image.open(path).convert("RGB")
        views = torch.stack([view(image) for _ in range(50)])
        means.append(torch.cat([network(batch) for batch in views.split(_BATCH_SIZE)]).mean(0))
    return torch.stack(means).numpy()


def flips_and_five_crops(network: Probabilities, paths: Sequence[str]) -> np.ndarray:
    views = ttach.Compose([ttach.HorizontalFlip(), ttach.FiveCrops(network.size, network.size)])
    return _in_batches(ttach.ClassificationTTAWrapper(network, views), paths, network.size * 8 // 7)


def train_with_cleanlab(model: str, paths: Sequence[str], labels: np.ndarray) -> LogisticRegression:
    """One pass of features, and no search for any setting."""
    backbone = fetch_backbone(model, None).eval()
    features = _in_batches(backbone, paths, backbone.architecture.image_size)
    features, regression = normalize(features - features.mean(0)), LogisticRegression(C=10, max_iter=300)
    held_out = cross_val_predict(regression, features, labels, cv=5, method="predict_proba")
    kept = ~find_label_issues(labels, held_out, n_jobs=1)
    return regression.fit(features[kept], labels[kept])


@torch.no_grad()
def _in_batches(network: Callable[[Tensor], Tensor], paths: Sequence[str], size: int) -> np.ndarray:
    view = v2.Compose([v2.Resize((size, size), _BICUBIC), _TO_TENSOR])
    batches = (paths[start : start + _BATCH_SIZE] for start in range(0, len(paths), _BATCH_SIZE))
    images = (torch.stack([view(Image.open(path).convert("RGB")) for path in batch]) for batch in batches)
    return torch.cat([network(batch) for batch in images]).numpy()
