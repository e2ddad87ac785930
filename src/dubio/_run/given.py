"""What a run knows of its data as that was given, before any check."""

from collections.abc import Sequence
from pathlib import Path

from dubio._data.checks import Check, new_class_names
from dubio._data.image_stats import NO_STATS
from dubio._data.manifest import Entry
from dubio._run.run import Run
from dubio._run.store import Vote


def learns_at_once(run: Run) -> bool:
    """Whether it can be fitted again from its store. Other runs need their images or their text tower."""
    store = run.store()
    return bool(store and store.votes and run.settings.frozen and run.label_quality and run.names is None)


def votes_as_given(votes: list[Vote], checks: Sequence[Check]) -> list[Vote]:
    """Training has laid its checks over the votes, and some of those may since have been withdrawn."""
    names, withdrawn = new_class_names(checks), {check.image for check in checks if check.verdict == "withdraw"}

    def as_given(vote: Vote) -> Vote:
        if vote.checked and (vote.pixel_digest in withdrawn or vote.digest in withdrawn):
            vote = vote._replace(label=vote.original, checked=False)
        return vote._replace(label=names.get(vote.label, vote.label), original=names.get(vote.original, vote.original))

    return list(map(as_given, votes)) if names or withdrawn else votes


def votes_of(run: Run) -> list[Vote]:
    """A run from class names alone, or of an earlier format, has not kept its votes. They are made from what it has."""
    images, store = run.training_images, run.store()
    if store and store.votes:
        return store.votes
    blank = Vote("", "", "", "", "", False, "train", 0, "", "", 0, 0)
    rows = zip(images.names, images.digests, images.pixel_digests, images.issues.given, images.originals, strict=True)
    votes = [
        blank._replace(
            name=name, digest=digest, pixel_digest=of_pixels, label=run.label_names[given], original=original
        )
        for name, digest, of_pixels, given, original in rows
    ]
    others = dict(zip(store.images.names, store.images.digests, strict=True)) if store else {}
    others = {name: others[name] for name in others.keys() - images.names}
    return [blank._replace(name=name, digest=each, pixel_digest=each) for name, each in sorted(others.items())] + votes


def entries_of(run: Run) -> list[Entry]:
    """An entry for each path that the run knows, to match a person's paths against."""
    store, entries = run.store(), []
    for name, (_, digest, of_pixels, *_) in {vote.name: vote for vote in votes_of(run)}.items():
        position = store.positions.get(digest) if store else None
        file = store.images.files[position] if store and position is not None else ""
        stats = (
            NO_STATS._replace(thumbnail=store.thumbnail(of_pixels) or store.thumbnail(digest)) if store else NO_STATS
        )
        entries.append(Entry(name, Path(file or name), "", digest=digest, pixel_digest=of_pixels, stats=stats))
    return entries
