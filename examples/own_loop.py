"""dubio's loss and voting in a PyTorch loop of your own, on digits with a fifth of the labels made wrong."""

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.nn import functional

import dubio


class Network(nn.Module):
    """Ten logits, and one more output for the log-variance."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(16 * 16, 128), nn.ReLU(), nn.Linear(128, 10 + 1))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.layers(images)
        return outputs[:, :-1], outputs[:, -1]


torch.manual_seed(0)
digits = load_digits()
images = functional.interpolate(torch.tensor(digits.images).float()[:, None] / 8 - 1, size=16, mode="bilinear")
true = torch.tensor(digits.target)
labels = torch.where(torch.rand(len(true)) < 0.2, (true + torch.randint_like(true, 1, 10)) % 10, true)
training, validation, test = torch.randperm(len(true)).tensor_split([1100, 1500])

network = Network()
loss = dubio.UANLLLoss(smoothing=0.4)
optimiser = torch.optim.AdamW(network.parameters(), lr=2e-3)
for _ in range(30):
    for batch in training[torch.randperm(len(training))].split(64):
        optimiser.zero_grad()
        loss(*network(images[batch]), labels[batch]).backward()
        optimiser.step()

views = dubio.MultiView(network, views=10, crop_scale=0.8, flip=False)
views.tune([(images[validation], labels[validation])])  # These labels are as wrong as the others.
vote = views(images[test])
accuracy, confidence = (vote.labels == true[test]).float().mean().item(), vote.confidence.mean().item()
print(f"Accuracy {accuracy:.1%}, mean confidence {confidence:.1%}")
