"""The process that does the slow work. In a thread it would hold Python's lock, and keep key presses waiting."""

import logging
import multiprocessing
import pickle
import queue
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple, Protocol

from dubio._errors import DubioError

# What the server may say. The job finds the checks themselves on the disk.
WAKE, STOP = "wake", "stop"
_IDLE_SECONDS, _LONGEST_RETRY = 1.0, 60.0


class Job(Protocol):
    def step(self, commands: set[str]) -> object | None:
        """Do what there is to do now. Returns the news for the server, or None if there was nothing."""


class Problem(NamedTuple):
    text: str


class Worker:
    def __init__(self, job: Job, on_news: Callable[[object], None]) -> None:
        self._job, self._on_news, self._lock = job, on_news, threading.Lock()
        self._connection: Connection | None = None
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._stopping = False

    def tell(self, command: str) -> None:
        """The first command starts the process."""
        with self._lock, suppress(OSError):  # If it has died, the listener says so.
            if self._connection is None:
                context = multiprocessing.get_context("spawn")
                self._connection, its_end = context.Pipe()
                self._process = context.Process(target=_work, args=(pickle.dumps(self._job), its_end), daemon=True)
                self._process.start()
                its_end.close()
                self._listener.start()
            self._connection.send(command)

    @property
    def started(self) -> bool:
        return self._connection is not None

    def stop(self) -> None:
        """Returns when it has taken one last step."""
        if self.started:
            self._stopping = True
            self.tell(STOP)
            self._listener.join()

    def _listen(self) -> None:
        assert self._connection is not None
        with suppress(EOFError, OSError):
            while True:
                try:
                    self._on_news(self._connection.recv())
                except DubioError as error:
                    self._on_news(Problem(str(error)))
        self._process.join()
        if not self._stopping:
            self._on_news(Problem("The model's process has stopped. Your checks are saved: start the review again."))


def _work(pickled: bytes, connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches both processes, and the server ends this one.
    logging.getLogger("dubio").setLevel(logging.WARNING)
    job: Job = pickle.loads(pickled)  # Only now, as its imports take seconds.
    commands, wait = queue.SimpleQueue[str](), 0.0
    threading.Thread(target=_receive, args=(connection, commands), daemon=True).start()
    while True:
        told = set[str]()
        with suppress(queue.Empty):
            told.add(commands.get(timeout=wait))
            while True:
                told.add(commands.get_nowait())
        try:
            news = job.step(told)
            wait = _IDLE_SECONDS if news is None else 0.0
        except DubioError as error:  # It may pass, as when another dubio is writing to the run.
            news, wait = Problem(str(error)), min(2 * wait + 1, _LONGEST_RETRY)
        with suppress(OSError):
            if news is not None:
                connection.send(news)
        if STOP in told:
            return


def _receive(connection: Connection, commands: queue.SimpleQueue[str]) -> None:
    """A server that is killed closes the connection, so this process never outlives it for long."""
    with suppress(EOFError, OSError):
        while True:
            commands.put(connection.recv())
    commands.put(STOP)
