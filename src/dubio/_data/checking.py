"""Examining many images. A file that has not changed is not read again, and one that has only moved is not decoded."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path

from dubio import _large
from dubio._cache import Cache
from dubio._console import progress
from dubio._data.faults import UnreadableImageError
from dubio._data.image_stats import VERSION
from dubio._data.images import Examined, ImageSource, examine, map_ahead
from dubio._data.known_files import KnownFiles, examined_from, measures_of, stamp_of
from dubio._data.manifest import Entry
from dubio._large import packed, unpacked
from dubio._processes import require_same_input, shared_in_runs

_AT_ONCE, _AHEAD = 1024, 64
_CACHED_BYTES = 5 * 10**9  # the thumbnails of a million photos
_LARGEST_FILE = 2**26  # bytes; a larger one may be no image, which is to be refused before it is read


def examine_all(sources: Sequence[ImageSource], known: KnownFiles | None = None) -> Iterator[Examined | str]:
    """What each image holds, or why it cannot be read."""
    cache = Cache("images", version("dubio"), optional=True, max_bytes=_CACHED_BYTES)
    for start in range(0, len(sources), _AT_ONCE):
        stamps = list(map(stamp_of, chunk := sources[start : start + _AT_ONCE]))
        found = [known and known.find(stamp) for stamp in stamps]
        rest = [place for place, each in enumerate(found) if not each]
        others = _through_cache([chunk[place] for place in rest], [stamps[place] for place in rest], cache)
        yield from (each or next(others) for each in found)
        next(others, None)  # It writes to the cache when it ends.


def _through_cache(sources: list[ImageSource], stamps: list[str], cache: Cache) -> Iterator[Examined | str]:
    keys, new = _digests(sources, stamps), {}
    wanted = list(filter(None, keys))
    stored = dict(zip(wanted, cache.read_bytes(list(map(_versioned, wanted))), strict=True))
    fresh = map_ahead(_examine, [each for each, key in zip(sources, keys, strict=True) if not stored.get(key)], _AHEAD)
    for key, stamp in zip(keys, stamps, strict=True):
        if value := stored.get(key):
            measures, _, thumbnail = value.partition(b"\n")
            yield examined_from(key, measures, thumbnail, stamp)
            continue
        # Only plain 8-bit images are kept, and only if the file has not changed meanwhile.
        if isinstance(found := next(fresh), Examined) and found.digest == key and not (found.levels or found.left_out):
            new[_versioned(key)] = measures_of(found.pixel_digest, found.stats) + b"\n" + bytes(found.stats.thumbnail)
            found = found._replace(stats=found.stats._replace(stamp=stamp))
        yield found
    cache.write_bytes(new)


def identify(entries: Sequence[Entry], known: KnownFiles | None = None) -> None:
    """Examine the entries' images, each once, and fill in what they hold. An unreadable one keeps empty digests."""
    rows: defaultdict[object, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.examined is None:
            rows[entry.source if isinstance(entry.source, Path) else id(entry.source)].append(entry)
    if not rows:
        return
    with progress("Checking images", len(rows)) as advance:
        held, size = list[Entry](), 0
        sources = [own[0].source for own in rows.values()]
        for own, found in zip(rows.values(), _examine_shared(sources, known), strict=True):
            for entry in own:
                entry.examined = found
                if isinstance(found, Examined):
                    entry.digest, entry.pixel_digest, entry.stats = found.digest, found.pixel_digest, found.stats
            if isinstance(found, Examined) and isinstance(found.stats.thumbnail, bytes):
                held += own
                size += len(found.stats.thumbnail)
            if size > _large.LARGEST_IN_MEMORY:
                _move_thumbnails_to_a_file(held)
                held, size = [], 0
            advance(1)


def _move_thumbnails_to_a_file(entries: list[Entry]) -> None:
    examined = {id(entry.examined): entry.examined for entry in entries if isinstance(entry.examined, Examined)}
    thumbnails = unpacked(*packed([each.stats.thumbnail for each in examined.values()]))
    for (key, each), thumbnail in zip(examined.items(), thumbnails, strict=True):
        examined[key] = each._replace(stats=each.stats._replace(thumbnail=thumbnail))
    for entry in entries:
        entry.examined = found = examined[id(entry.examined)]
        entry.stats = found.stats


def _examine_shared(sources: Sequence[ImageSource], known: KnownFiles | None) -> Iterator[Examined | str]:
    """Each process reads its own share of files. Images in memory may differ between them, so each examines all."""
    paths = [str(source) for source in sources if isinstance(source, Path)]
    require_same_input([paths, len(sources)])
    work = partial(examine_all, known=known)
    return shared_in_runs(sources, work, _AHEAD) if len(paths) == len(sources) else work(sources)


def _examine(source: ImageSource) -> Examined | str:
    try:
        return examine(source)
    except UnreadableImageError as error:
        return error.reason


def _digests(sources: Sequence[ImageSource], stamps: list[str]) -> list[str]:
    cache = Cache("files", "", optional=True)
    stored = dict(zip(wanted := list(filter(None, stamps)), cache.read_bytes(wanted), strict=True))
    known = [(stored.get(stamp) or b"").decode() for stamp in stamps]
    fresh = map_ahead(_digest, [source for source, digest in zip(sources, known, strict=True) if not digest], _AHEAD)
    digests = [digest or next(fresh) for digest in known]
    rows = zip(stamps, digests, known, strict=True)
    cache.write_bytes({stamp: digest.encode() for stamp, digest, before in rows if stamp and digest and not before})
    return digests


def _digest(source: ImageSource) -> str:
    """The digest of a file's bytes. It is empty for anything but a file that can be read."""
    with suppress(OSError, ValueError):
        if isinstance(source, Path) and source.is_file() and source.stat().st_size <= _LARGEST_FILE:
            return hashlib.sha256(source.read_bytes()).hexdigest()
    return ""


def _versioned(digest: str) -> str:
    return f"{digest}/{VERSION}"
