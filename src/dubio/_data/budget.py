"""A limit on how much memory all threads hold at once."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Budget:
    """Threads wait until their amount fits. One that asks for more than the total works alone."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._reset()
        if hasattr(os, "register_at_fork"):  # A child has none of the threads that would give their amounts back.
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._held: dict[object, int] = {}
        self._freed, self._queue = threading.Condition(), threading.Lock()

    @contextmanager
    def holding(self, amount: int) -> Iterator[None]:
        """A thread must not ask again while it holds an amount."""
        ticket = object()
        try:
            # Later threads wait behind this one, or a stream of small amounts could keep a large one out for ever.
            with self._queue, self._freed:
                self._freed.wait_for(lambda: not self._held or sum(self._held.values()) + amount <= self._total)
                self._held[ticket] = amount
            yield
        finally:
            with self._freed:
                self._held.pop(ticket, None)
                self._freed.notify()


def return_free_memory() -> None:
    """glibc keeps what a thread has freed for that thread, so threads that take turns would each keep their peak."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
