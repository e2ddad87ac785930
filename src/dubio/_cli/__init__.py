"""The command line. Each command imports what it needs only when it runs, so that `--help` is quick."""

from collections.abc import Sequence

from dubio._cli import answers, data_sets, review, training  # noqa: F401 - They add their commands to the app.
from dubio._cli.arguments import app
from dubio._shell import run_command


def main(arguments: Sequence[str] | None = None) -> int:
    return run_command(app, arguments)
