"""What people write today around a trained network. Each takes dubio's own network, so that only the loop differs.

As a program, it trains on a table of paths and labels.
"""

import sys
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch
from cleanlab.filter import find_label_issues
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize
from torch import Tensor
from torchvision.transforms import v2

from dubio._run.run import Run
from dubio._settings import TrainSettings
from dubio._torch.models.pretrained import fetch_backbone

_BATCH_SIZE = 8  # faster than 32 on a CPU
_TO_TENSOR = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
_BICUBIC = v2.InterpolationMode.BICUBIC


def one_view(run: Run, paths: Sequence[str]) -> np.ndarray:
    """The calibrated logits."""
    features = _in_batches(run.backbone.module().eval(), paths, run.backbone.image_size)
    return run.calibration.logits(run.head.rows(features)[:, :-1])


def train_with_cleanlab(model: str, size: int, paths: Sequence[str], labels: np.ndarray) -> LogisticRegression:
    """One pass of features, and no search for any setting."""
    backbone = fetch_backbone(model, size).eval()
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


if __name__ == "__main__":
    table = pd.read_csv(sys.argv[1])
    train_with_cleanlab(TrainSettings.model, int(sys.argv[2]), table.path.tolist(), pd.factorize(table.label)[0])
