"""This process's place among those that `torchrun` started. It needs no torch."""

import os


def process_count() -> int:
    # A cluster may set WORLD_SIZE for every program in a job, but only a launcher sets LOCAL_RANK.
    return int(os.environ.get("WORLD_SIZE", "1")) if "LOCAL_RANK" in os.environ else 1


def process_index() -> int:
    return int(os.environ["RANK"]) if process_count() > 1 else 0


def is_main_process() -> bool:
    return process_index() == 0
