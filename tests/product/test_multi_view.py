import io
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import algorithm_1
import dubio


class Brightest(nn.Module):
    """Scores each channel by its mean, and wraps the logits as asked."""

    def __init__(self, wrap=lambda logits: logits):
        super().__init__()
        self.wrap, self.dropout, self.seen = wrap, nn.Dropout(), []

    def forward(self, images):
        self.seen.append(images)
        return self.wrap(self.dropout(10 * images.mean((2, 3))))


def spotted(count, seed):
    """The class shows in the middle, and the rim misleads, so crops help."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 3
    images = torch.randn(count, 3, 1, 1, generator=generator).expand(-1, -1, 12, 12).clone()
    images[:, :, 1:-1, 1:-1] = 0.4 * torch.eye(3)[labels, :, None, None]
    return images, labels


def test_the_first_view_is_whole_and_probabilities_are_the_mean():
    network, (images, _) = Brightest(), spotted(4, 0)
    vote = dubio.MultiView(network, views=6)(images)
    assert len(network.seen) == 6
    assert torch.equal(network.seen[0], images)
    expected = torch.stack([(10 * view.mean((2, 3))).softmax(1) for view in network.seen]).mean(0)
    assert torch.allclose(vote.probabilities, expected, atol=1e-6)
    assert torch.equal(vote.labels, expected.argmax(1))
    assert vote.variance.isnan().all()
    assert network.dropout.training


def test_networks_with_a_variance_or_an_output_object():
    images, _ = spotted(4, 0)
    plain = dubio.MultiView(Brightest(), 5, vote="mode")(images)
    wrapped = dubio.MultiView(Brightest(lambda logits: SimpleNamespace(logits=logits)), 5, vote="mode")(images)
    paired = dubio.MultiView(Brightest(lambda logits: (logits, torch.zeros(4, 1))), 5, vote="certainty")(images)
    assert torch.equal(plain.labels, wrapped.labels)
    assert torch.equal(plain.labels, paired.labels)
    assert paired.variance.tolist() == [1] * 4


def test_tuning_adopts_crops_that_help_and_is_saved():
    tuned, (images, labels) = dubio.MultiView(Brightest(), views=12, crop_scale=0.2), spotted(300, 1)
    tuned.tune([spotted(150, 2), spotted(150, 3)])
    whole = dubio.MultiView(Brightest(), views=1)
    assert (tuned(images).labels == labels).sum() > (whole(images).labels == labels).sum() + 20

    torch.save(tuned.state_dict(), saved := io.BytesIO())
    whole.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    assert torch.equal(whole(images).confidence, tuned(images).confidence)


def test_tuning_drops_crops_that_do_not_help():
    labels = torch.arange(60) % 3
    views = dubio.MultiView(Brightest(), views=8)
    views.tune([(torch.eye(3)[labels, :, None, None].expand(-1, -1, 8, 8), labels)])
    assert "views=1," in repr(views)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"vote": "certainty"}, "log_variance"), ({"vote": "confidence-hard"}, "threshold"), ({"views": 0}, "between")],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(dubio.DubioError, match=message):
        dubio.MultiView(Brightest(), **options)(spotted(2, 0)[0])


def test_tuning_from_a_bank_is_as_good_as_the_literal_algorithm_for_far_fewer_passes():
    """The network sees one noisy spot, so crops help; but near the edge lies the wrong class, so small ones mislead."""
    passes = []

    class Spot(torch.nn.Module):
        def forward(self, images):
            passes.append(len(images))
            return images[:, :, 6, 6], torch.zeros(len(images))

    def sample(count):
        labels = torch.arange(count) % 3
        signal = torch.eye(3)[(labels + 1) % 3][..., None, None].repeat(1, 1, 12, 12)
        signal[:, :, 4:9, 4:9] = torch.eye(3)[labels][..., None, None]
        return signal + 1.2 * torch.randn(signal.shape), labels

    torch.manual_seed(0)
    tuning, (images, labels), ours = sample(300), sample(3000), dubio.MultiView(Spot(), 9, crop_scale=0.1)
    ours.tune([tuning], noise_model=False)
    our_passes = sum(passes)
    literal = algorithm_1.tuned_vote(Spot(), *tuning, views=9, seed=0)
    assert sum(passes) - our_passes == 100 * our_passes
    views = 1 + ours._plan.crops.count
    answers = (Spot()(images)[0].argmax(1), literal(images, views), ours(images).labels)
    whole, literally, banked = ((each == labels).double().mean() for each in answers)
    assert whole + 0.1 < literally < banked + 0.01
