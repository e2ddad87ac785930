"""`dubio update`: the training that a run's own options ask for."""

from dataclasses import replace
from pathlib import Path

from dubio._commands.train import Request
from dubio._data.paths import existing_path, exists
from dubio._errors import DubioError
from dubio._run.options import Options, Source
from dubio._run.run import Run


def was_trained_in_memory(run: Run) -> bool:
    return run.options is not None and not run.options.data


def request_to_update(run: Run, folder: Path, added: list[Path], corrections: object, device: str | None) -> Request:
    def find(source: Source | None) -> Path | None:
        return source.find(folder) if source else None

    if was_trained_in_memory(run):
        raise DubioError(
            f"{folder} was trained on data in memory, which cannot be read again. Call dubio.train on all the data "
            "with overwrite=True, which keeps the checks."
        )
    options = run.options or Options([], None, None, None, {}, run.settings)
    own = [source.find(folder) for source in options.data]
    gone = [path for path in own if not exists(path)]
    data = {path.resolve(): path for path in [*own, *map(existing_path, added)] if exists(path)}
    if not added and (gone or not own):
        cause = f"{gone[0]} is gone" if gone else f"{folder} does not record where its data is"
        raise DubioError(f"{cause}. Pass the data's place, as in: dubio update {folder} DATA")
    # What the first training found out about the images still holds, and its trials would take long to repeat.
    settings = replace(
        options.settings,
        model=str(find(options.model) or options.settings.model),
        device=device or options.settings.device,
        max_error=run.settings.max_error,
        max_miss=tuple(f"{run.classes[position]}={rate}" for position, rate in run.limits.items()),
        flip=run.settings.flip,
        tiles=run.backbone.tiles if options.settings.frozen else options.settings.tiles,
    )
    return Request(
        data=list(data.values()),
        settings=settings,
        corrections=corrections,
        unlabelled=find(options.unlabelled),
        image_root=find(options.image_root),
        label_map=options.label_map,
        classes=run.named or None,
        overwrite=True,
        resume=True,
        gone=gone,
    )
