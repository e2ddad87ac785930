"""Doubtful images with every view that went into their answers."""

import numpy as np
from PIL import Image

from dubio._data.faults import UnreadableImageError
from dubio._data.images import ImageSource, load_image
from dubio._report.gallery import Example, View
from dubio._report.pictures import SMALL_SIDE, encoded
from dubio._run.estimating import ViewSample
from dubio._run.run import Run
from dubio._tta.crops import view_of
from dubio._tta.views import ViewPlan
from dubio._tta.voting import answer

_EXAMPLES, _MOST_VIEWS = 4, 17


def way_of_answering(run: Run) -> str:
    return repr((run.estimate.views, run.calibration.temperature))


def view_examples(run: Run, plan: ViewPlan, sample: ViewSample) -> list[Example]:
    """The images whose views disagree most, of those on which the answer has the most votes.

    Where a few sure views outweigh the rest, a row of votes would not show why.
    """
    drawn = sample.drawn.first_views(1 + plan.crops.count)
    if plan.whole_only or drawn.all_views.views > _MOST_VIEWS or not drawn.cropped.any():
        return []
    outputs, images, classes = drawn.all_views, sample.images.take(drawn.cropped), run.classes
    answers = answer(drawn, plan, run.calibration).labels[drawn.cropped]
    probabilities = run.calibration.probabilities(np.nan_to_num(outputs.logits))
    votes = [each.argmax(1)[seen] for each, seen in zip(probabilities, outputs.drawn, strict=True)]
    tallies = [np.bincount(each, minlength=len(classes)) for each in votes]
    clear = [row for row, tally in enumerate(tallies) if np.sum(tally >= tally[answers[row]]) == 1]
    examples = []
    for row in sorted(clear, key=lambda row: tallies[row][answers[row]] / len(votes[row]))[:_EXAMPLES]:
        pictures = _view_pictures(images.sources[row], sample, run, len(votes[row]))
        views = [
            View(picture, classes[each.argmax()], float(each.max()))
            for picture, each in zip(pictures, probabilities[row], strict=False)
        ]
        example = Example(images.names[row], classes[images.labels[row]], classes[answers[row]], len(views), views)
        examples += [example] if views else []
    return examples


def _view_pictures(source: ImageSource, sample: ViewSample, run: Run, count: int) -> list[str]:
    try:
        pixels = load_image(source, run.backbone.image_size)
    except UnreadableImageError:
        return []
    views = view_of(pixels[None].repeat(count, 0), np.arange(count), sample.crops)
    return [
        encoded(Image.fromarray(view), SMALL_SIDE) for view in np.moveaxis(255 * views, 1, 3).round().astype(np.uint8)
    ]
