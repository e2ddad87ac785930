"""The commands with which the loop ends, as this run needs them."""

from pathlib import Path

from dubio._run.run import Run
from dubio._shell import for_shell

Steps = list[tuple[str, str]]


def steps_after_labels(run: Run, folder: Path) -> Steps:
    steps = [("Write the clean data", _clean(run, folder, data, number)) for number, data in _data(run, folder)]
    if run.options and run.options.data:
        steps.insert(
            0,
            (
                "Train once more" + ", which also tunes the crops" * (not run.settings.multi_label),
                for_shell("dubio", "update", folder),
            ),
        )
    return [*steps, ("Certify on new images", for_shell("dubio", "review", folder, "NEW_IMAGES")), _export(folder)]


def steps_after_sample(folder: Path) -> Steps:
    predict = for_shell("dubio", "predict", folder, "IMAGES", "--out", "predictions.csv")
    return [("Label new images", predict), _export(folder)]


def _export(folder: Path) -> tuple[str, str]:
    return "Export one file to ship", for_shell("dubio", "export", folder, "--out", "model.onnx")


def _data(run: Run, folder: Path) -> list[tuple[int, object]]:
    return list(enumerate([source.find(folder) for source in (run.options.data if run.options else [])] or ["DATA"]))


def _clean(run: Run, folder: Path, data: object, number: int) -> str:
    words: list[object] = ["dubio", "clean", folder, data]
    if options := run.options:
        given = {
            "--path-column": options.settings.path_column,
            "--label-column": options.settings.label_column,
            "--image-root": options.image_root and options.image_root.find(folder),
            "--unlabelled": None if number or not options.unlabelled else options.unlabelled.find(folder),
        }
        pairs = [*given.items(), *(("--label-map", f"{old}={new}") for old, new in options.label_map.items())]
        words += [word for option, value in pairs if value for word in (option, value)]
    return for_shell(*words, "--out", f"clean-{number + 1}.csv" if number else "clean.csv")
