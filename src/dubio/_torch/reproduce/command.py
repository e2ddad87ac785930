"""Run the cells that are missing, and make the tables and figures from all that there are."""

import shutil
import time
from pathlib import Path

import torch

from dubio._cache import cache_folder
from dubio._console import counted, note
from dubio._errors import DubioError
from dubio._files import replacing_text
from dubio._processes import process_count
from dubio._settings import ReproduceSettings, user_path
from dubio._torch.devices import Runtime
from dubio._torch.models.pretrained import untrained_cnn9
from dubio._torch.reproduce.cell import run_cell
from dubio._torch.reproduce.cifar import read_cifar
from dubio._torch.reproduce.figures import draw_figures
from dubio._torch.reproduce.protocol import MAIN_ROWS, PROFILES, VIEWS, Cell, Profile, chosen_cells, fastest_runtime
from dubio._torch.reproduce.results import Results, read_results, result_file, write_result
from dubio._torch.reproduce.tables import markdown, tables

_TIMED_STEPS = 3
_FORWARD_SHARE = 0.3  # of the time that training takes for an image
_VIEWS_IN_A_WIDE_BANK = 1.7 * VIEWS


def reproduce(options: ReproduceSettings) -> str:
    """Run the missing cells, and return the tables as Markdown."""
    if process_count() > 1:
        raise DubioError("A cell runs in one process. To use several GPUs, give each its own --device and --seed.")
    folder, profile = user_path("out", options.out) / options.profile, PROFILES[options.profile]
    cells = chosen_cells(options)
    done = {result.cell for result in read_results(folder, profile)}
    if not options.tables_only and (missing := [cell for cell in cells if cell not in done]):
        _run(missing, profile, folder, options)
    results = Results(read_results(folder, profile), options.noise)
    text = markdown(tables(options.profile, results))
    with replacing_text(folder / f"tables-{options.noise}.md") as file:
        file.write(text)
    draw_figures(options.profile, results, folder)
    note(f"Wrote the tables and figures in {folder}.")
    return text


def _run(cells: list[Cell], profile: Profile, folder: Path, options: ReproduceSettings) -> None:
    pace = _seconds_per_image(profile, fastest_runtime(options.device))
    seconds = [pace * _work(cell, profile) for cell in cells]
    note(
        f"{counted(len(cells), 'cell')} to run: about {_duration(sum(seconds))}. Stop at any time, and run this again."
    )
    cifar = read_cifar(cache_folder() / "cifar-10" if options.data is None else user_path("data", options.data))
    if cifar.votes() is None:
        note(f"{cifar.folder} holds no cifar10h-counts.npy, so the variance is not compared with people's votes.")
    for position, (cell, expected) in enumerate(zip(cells, seconds, strict=True), 1):
        if result_file(folder, cell).exists():  # Another process has finished it meanwhile.
            continue
        note(f"Cell {position} of {len(cells)}: {cell.name}, about {_duration(expected)}.")
        workspace = folder / "unfinished" / cell.name
        write_result(folder, run_cell(cell, profile, cifar, options.device, workspace))
        shutil.rmtree(workspace, ignore_errors=True)


def _seconds_per_image(profile: Profile, runtime: Runtime) -> float:
    """Time a few steps of training, without compilation."""
    backbone = untrained_cnn9(profile.width).to(runtime.device).to(memory_format=runtime.memory_format)
    size, times = backbone.architecture.image_size, []
    images = torch.rand(profile.batch_size, size, size, 3, device=runtime.device).permute(0, 3, 1, 2)
    for _ in range(_TIMED_STEPS):
        start = time.perf_counter()
        with runtime.autocast():
            backbone(images).sum().backward()
        torch.nn.utils.get_total_norm([each.grad for each in backbone.parameters() if each.grad is not None]).item()
        times.append(time.perf_counter() - start)
    return min(times) / profile.batch_size


def _work(cell: Cell, profile: Profile) -> float:
    """The cost of a cell, counted in images trained on."""
    networks = {"coteaching": 2, "cnlcu": 2, "s2e": 2, "ensemble": profile.ensemble}.get(cell.method, 1)
    epochs = profile.epochs + (profile.trials * profile.trial_epochs if cell.method == "s2e" else 0)
    views = VIEWS * profile.test * (profile.ensemble if cell.method == "ensemble" else 1)
    if cell.method in MAIN_ROWS and not profile.brief:
        views = int(_VIEWS_IN_A_WIDE_BANK * profile.bank_depth * (profile.test + profile.validation))
    return networks * epochs * (profile.training + _FORWARD_SHARE * profile.validation) + _FORWARD_SHARE * views


def _duration(seconds: float) -> str:
    if seconds < 7200:
        return counted(max(1, round(seconds / 60)), "minute")
    return counted(round(seconds / 3600), "hour")
