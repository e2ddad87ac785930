"""Examining many images. A file that has not changed is not read again, and one that has only moved is not decoded."""

import hashlib
import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from dubio import _large
from dubio._cache import Cache
from dubio._console import progress
from dubio._data.faults import UnreadableImageError
from dubio._data.image_stats import VERSION, ImageStats
from dubio._data.images import Examined, ImageSource, examine, map_ahead
from dubio._data.manifest import Entry
from dubio._large import packed, unpacked
from dubio._processes import require_same_input, shared_in_runs

_AT_ONCE, _AHEAD = 1024, 64
_CACHED_BYTES = 5 * 10**9  # the thumbnails of a million photos
_LARGEST_FILE = 2**26  # bytes; a larger one may be no image, which is to be refused before it is read
# Some file systems keep times only to 2 seconds, so a file that is younger could change again without a sign.
_SETTLED_AFTER = 2


def examine_all(sources: Sequence[ImageSource]) -> Iterator[Examined | str]:
    """What each image holds, or why it cannot be read."""
    cache = Cache("images", version("dubio"), optional=True, max_bytes=_CACHED_BYTES)
    for start in range(0, len(sources), _AT_ONCE):
        chunk, new = sources[start : start + _AT_ONCE], {}
        keys = _digests(chunk)
        wanted = list(filter(None, keys))
        known = {
            key: value
            for key, value in zip(wanted, cache.read_bytes(list(map(_versioned, wanted))), strict=True)
            if value
        }
        unknown = [source for source, key in zip(chunk, keys, strict=True) if key not in known]
        fresh = map_ahead(_examine, unknown, _AHEAD)
        for key in keys:
            if key in known:
                yield _unpacked(key, known[key])
                continue
            yield (found := next(fresh))
            # Only plain 8-bit images are kept, and only if the file has not changed meanwhile.
            if isinstance(found, Examined) and found.digest == key and not (found.levels or found.left_out):
                new[_versioned(key)] = _packed(found)
        cache.write_bytes(new)


def identify(entries: Sequence[Entry]) -> None:
    """Examine the entries' images, each once, and fill in what they hold. An unreadable one keeps empty digests."""
    rows: defaultdict[object, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.examined is None:
            rows[entry.source if isinstance(entry.source, Path) else id(entry.source)].append(entry)
    if not rows:
        return
    with progress("Checking images", len(rows)) as advance:
        held, size = list[Entry](), 0
        for own, found in zip(rows.values(), _examine_shared([own[0].source for own in rows.values()]), strict=True):
            for entry in own:
                entry.examined = found
                if isinstance(found, Examined):
                    entry.digest, entry.pixel_digest, entry.stats = found.digest, found.pixel_digest, found.stats
            if isinstance(found, Examined):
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


def _examine_shared(sources: Sequence[ImageSource]) -> Iterator[Examined | str]:
    """Each process reads its own share of files. Images in memory may differ between them, so each examines all."""
    paths = [str(source) for source in sources if isinstance(source, Path)]
    require_same_input([paths, len(sources)])
    return shared_in_runs(sources, examine_all, _AHEAD) if len(paths) == len(sources) else examine_all(sources)


def _examine(source: ImageSource) -> Examined | str:
    try:
        return examine(source)
    except UnreadableImageError as error:
        return error.reason


def _digests(sources: Sequence[ImageSource]) -> list[str]:
    cache, stamps = Cache("files", "", optional=True), list(map(_stamp, sources))
    stored = dict(zip(wanted := list(filter(None, stamps)), cache.read_bytes(wanted), strict=True))
    known = [(stored.get(stamp) or b"").decode() for stamp in stamps]
    fresh = map_ahead(_digest, [source for source, digest in zip(sources, known, strict=True) if not digest], _AHEAD)
    digests = [digest or next(fresh) for digest in known]
    rows = zip(stamps, digests, known, strict=True)
    cache.write_bytes({stamp: digest.encode() for stamp, digest, before in rows if stamp and digest and not before})
    return digests


def _stamp(source: ImageSource) -> str:
    """It changes whenever the file does, even if its time is set back. It is empty if that cannot be relied on."""
    with suppress(OSError, ValueError):
        if (
            isinstance(source, Path)
            and max((found := source.stat()).st_mtime, found.st_ctime) < time.time() - _SETTLED_AFTER
        ):
            facts = str(source.absolute()), found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
            return hashlib.blake2b(ascii(facts).encode(), digest_size=16).hexdigest()
    return ""


def _digest(source: ImageSource) -> str:
    """The digest of a file's bytes. It is empty for anything but a file that can be read."""
    with suppress(OSError, ValueError):
        if isinstance(source, Path) and source.is_file() and source.stat().st_size <= _LARGEST_FILE:
            return hashlib.sha256(source.read_bytes()).hexdigest()
    return ""


def _versioned(digest: str) -> str:
    return f"{digest}/{VERSION}"


def _packed(found: Examined) -> bytes:
    return json.dumps([found.pixel_digest, *found.stats[1:]]).encode() + b"\n" + bytes(found.stats.thumbnail)


def _unpacked(digest: str, value: bytes) -> Examined:
    header, _, thumbnail = value.partition(b"\n")
    # Most of the words are the same for every image, and are then kept once.
    pixel_digest, *measures = json.loads(header)
    measures = [sys.intern(each) if isinstance(each, str) else each for each in measures]
    return Examined(digest, pixel_digest, None, [], ImageStats(thumbnail, *measures))
