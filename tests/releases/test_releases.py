"""Programs that were written against a release keep working, unedited."""

import hashlib
import subprocess
import sys
from pathlib import Path

import pytest

from pictures import write_backbone

CHECKSUMS = {"release_0_1.py": "e21b1999129dd7dc", "release_0_2.py": "b76a6b58fd05fdc7"}


@pytest.mark.parametrize("name", CHECKSUMS)
def test_a_program_for_an_earlier_release_runs(name, tmp_path):
    program = Path(__file__).with_name(name)
    assert hashlib.sha256(program.read_text("utf-8").encode()).hexdigest()[:16] == CHECKSUMS[name]
    finished = subprocess.run([sys.executable, program, write_backbone(tmp_path)], capture_output=True, text=True)
    assert finished.stdout == "The program ran to its end.\n", finished.stderr[-3000:]
