"""The time and the peak memory of a whole process."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

DUBIO = (sys.executable, "-m", "dubio")


def timed(command: Sequence[object], variables: Mapping[str, str] = {}, folder: Path | None = None) -> dict[str, float]:
    start, words = time.perf_counter(), list(map(str, command))
    process = subprocess.Popen(words, cwd=folder, env={**os.environ, **variables}, stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(words)} failed.")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": time.perf_counter() - start, "peak_gb": peak_bytes / 1e9}
