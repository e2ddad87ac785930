"""Finding a model's files in a folder or on the Hugging Face hub. What has been downloaded costs no request."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dubio._console import is_silent, note
from dubio._errors import DubioError
from dubio._settings import user_path


def model_file(name: str, file: str) -> Path | None:
    """`name` is a folder or a hub id. None if the model has no such file."""
    if (folder := user_path("model", name)).is_dir():
        return folder / file if (folder / file).is_file() else None
    if not re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        raise DubioError(f"There is no folder {name}. Give --model a folder, a hub id (owner/name) or a timm name.")
    import huggingface_hub

    if found := huggingface_hub.try_to_load_from_cache(name, file):
        return Path(found) if isinstance(found, str) else None  # The cache also records which files do not exist.
    from huggingface_hub.errors import RemoteEntryNotFoundError

    if file.endswith(".safetensors"):
        note(f"Downloading {name}, once.")
    try:
        with bars_unless_silent():
            return Path(huggingface_hub.hf_hub_download(name, file))
    except RemoteEntryNotFoundError:
        return None


def is_timm_name(name: str) -> bool:
    return "/" not in name and not user_path("model", name).is_dir()


@contextmanager
def explained_failure(name: str) -> Iterator[None]:
    try:
        yield
    except DubioError:
        raise
    except Exception as error:  # Each library has its own exceptions.
        from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__:
            causes.append(cause)
        if any(isinstance(cause, GatedRepoError) for cause in causes):
            reason = "it is gated. Accept its terms on its page at Hugging Face, then run `hf auth login`."
        elif any(isinstance(cause, RepositoryNotFoundError) for cause in causes):
            reason = "the hub has no such public model. Check the spelling, or for a private one run `hf auth login`."
        else:
            reason = (
                f"{first_line(error)}\nCheck the name, and the network if this is its first use. Offline, pass "
                "--model a folder that holds a downloaded model, or --model cnn9 to train from scratch."
            )
        raise DubioError(f"Cannot load the model '{name}': {reason}") from error


@contextmanager
def bars_unless_silent() -> Iterator[None]:
    from huggingface_hub.utils.tqdm import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

    hide = is_silent() and not are_progress_bars_disabled()
    if hide:
        disable_progress_bars()
    try:
        yield
    finally:
        if hide:
            enable_progress_bars()


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
