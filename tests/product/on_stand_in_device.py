"""The program that tests/product/test_devices.py runs in a process of its own. It records how each case ended."""

import contextlib
import functools
import gc
import json
import sys
import tempfile
import traceback
from pathlib import Path

import pytest
import torch

from device_cases import CASES, Bench, hurry
from dubio._torch import devices
from stand_in_device import DEVICE

gc.freeze()  # The collector need not walk through all that has been imported.
hurry(pytest.MonkeyPatch())
devices._available_devices = lambda: [str(DEVICE), "cpu"]
torch.optim.AdamW = functools.partial(lambda kind, *rest, fused, **more: kind(*rest, **more), torch.optim.AdamW)
REFUSED = {
    "mixed devices": lambda _: torch.ones(2, device=DEVICE) + torch.ones(2),
    "numpy": lambda _: torch.ones(2, device=DEVICE).numpy(),
    "float64": lambda _: torch.ones(2, device=DEVICE).double(),
}
bench, faults = Bench(DEVICE, "float32", None, *sys.argv[1:]), {}
for name, case in (REFUSED | CASES).items():
    try:
        with contextlib.chdir(tempfile.mkdtemp(dir=Path.cwd())):
            case(bench)
    except Exception:
        faults[name] = traceback.format_exc(-6)
Path("outcome.json").write_text(json.dumps({"cases": len(CASES), "faults": faults}))
