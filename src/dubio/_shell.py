"""How a command behaves in a shell: its streams, its exit status, and the commands that it suggests."""

import io
import os
import re
import shlex
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, CycloptsError

from dubio._console import complain, note
from dubio._errors import ArgumentError, DubioError
from dubio._files import NO_SPACE
from dubio._processes import process_count

_MISTAKE, _INTERRUPTED, _PIPE_CLOSED = 2, 130, 141
# Idle threads spin for milliseconds before they sleep. Beside a busy program that keeps a working thread off its core,
# and everything takes many times as long. The libraries read these when they are first imported.
_SHORT_SPINS = {"GOMP_SPINCOUNT": "1000", "KMP_BLOCKTIME": "0", "OPENBLAS_THREAD_TIMEOUT": "12"}


def run_command(app: App, arguments: Sequence[str] | None) -> int:
    """Returns the exit status."""
    for name, value in _SHORT_SPINS.items():
        os.environ.setdefault(name, value)
    warnings.filterwarnings("ignore", module="PIL")  # About odd but readable files, which need no action.
    # Windows would write redirected output in a code page that lacks most letters.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        status = command(*bound.args, **bound.kwargs)
        sys.stdout.flush()
    except (DubioError, CycloptsError) as error:
        complain(f"Error: {error.for_shell if isinstance(error, ArgumentError) else error}")
        return _MISTAKE
    except KeyboardInterrupt:
        note(_after_stopping(sys.argv[1:] if arguments is None else list(arguments)))
        return _INTERRUPTED
    except BrokenPipeError:  # As after `| head`.
        _give_up_stdout()
        return _PIPE_CLOSED
    except OSError as error:  # Files explain their own faults, so this is mostly stdout on a full disk.
        cure = " Free some space, or send it elsewhere." if error.errno in NO_SPACE else ""
        complain(f"Error: {error.filename or 'Cannot write the output'}: {error.strerror or error}.{cure}")
        _give_up_stdout()
        return _MISTAKE
    return status if isinstance(status, int) else 0


def _give_up_stdout() -> None:
    """Python would fail once more when it flushes at exit."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _after_stopping(arguments: list[str]) -> str:
    if arguments[:1] != ["train"]:
        return "Stopped."
    if process_count() > 1:
        return "Stopped. To continue, run the same torchrun command with --resume at its end."
    options = [word for word in arguments[1:] if word != "--resume"]
    end = options.index("--") if "--" in options else len(options)
    return f"Stopped. To continue:\n  {for_shell('dubio', 'train', *options[:end], '--resume', *options[end:])}"


def for_shell(*words: object) -> str:
    """The words, quoted for this platform's shell."""
    if sys.platform == "win32":
        return " ".join(word if re.fullmatch(r"[\w:./\\-]+", word) else f'"{word}"' for word in map(str, words))
    return shlex.join(map(str, words))
