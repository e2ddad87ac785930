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


def entries_of(run: Run) -> list[Entry]:
    """An entry for each path that the run knows, to match a person's paths against."""
    images, store = run.training_images, run.store()
    rows = list(zip(images.names, images.digests, images.pixel_digests, strict=True))
    if store and store.votes:
        rows = [vote[:3] for vote in store.votes]
    elif store:
        rows = [*zip(store.images.names, store.images.digests, store.images.digests, strict=True), *rows]
    entries = []
    for name, (_, digest, of_pixels) in {row[0]: row for row in rows}.items():
        position = store.positions.get(digest) if store else None
        file = store.images.files[position] if store and position is not None else ""
        stats = (
            NO_STATS._replace(thumbnail=store.thumbnail(of_pixels) or store.thumbnail(digest)) if store else NO_STATS
        )
        entries.append(Entry(name, Path(file or name), "", digest=digest, pixel_digest=of_pixels, stats=stats))
    return entries
