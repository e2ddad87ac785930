"""What has changed between a run and the one that it replaces."""

from dubio._run.run import Changes, Run


def changes_since(earlier: Run, run: Run) -> Changes | None:
    """Images are told by their content, as they may have moved. Runs that share few of them are not compared."""
    (before, was_checked), (now, checked) = _labels(earlier), _labels(run)
    shared = before.keys() & now.keys()
    if 2 * len(shared) <= min(len(before), len(now)):
        return None
    changed = {image for image in shared if before[image] != now[image]}
    undone = changed & (was_checked - checked)
    return Changes(
        earlier.metrics(),
        fixed=len(changed - undone),
        confirmed=len((shared & checked) - was_checked - changed),
        added=len(now) - len(shared),
        removed=len(before) - len(shared),
        undone=len(undone),
    )


def _labels(run: Run) -> tuple[dict[str, frozenset[str]], set[str]]:
    """Each image's labels by its digest, and the digests of those that are checked."""
    # Most images have one label, and then share its set.
    images, labels = run.training_images, dict[str, frozenset[str]]()
    alone = [*(frozenset([name]) for name in run.classes), frozenset[str]()]
    for digest, label in zip(images.digests, images.labels.tolist(), strict=True):
        labels[digest] = labels[digest] | alone[max(label, -1)] if digest in labels else alone[max(label, -1)]
    return labels, {digest for digest, checked in zip(images.digests, images.checked, strict=True) if checked}
