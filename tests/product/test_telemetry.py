"""The libraries that dubio uses send nothing unasked. No test here loads ONNX Runtime with its telemetry on."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest

SWITCHES = ("ORT_DISABLE_TELEMETRY", "DISABLE_SAFETENSORS_CONVERSION")
SHOW_SWITCHES = f"import os; print(*map(os.environ.get, {SWITCHES}))"
LOADED_EARLIER = """
import sys, types
sys.modules["onnxruntime"] = types.SimpleNamespace(disable_telemetry_events=lambda: print("disabled"))
import dubio
"""


def printed(script, **variables):
    inherited = {name: value for name, value in os.environ.items() if name not in SWITCHES and "XDG" not in name}
    return subprocess.check_output([sys.executable, "-c", script], env=inherited | variables, text=True).split()


def test_telemetry_and_conversion_are_off_before_their_libraries_load():
    (home := Path("home").absolute()).mkdir()
    script = f"""
import os, sys, dubio
assert not {{"onnxruntime", "transformers"}} & set(sys.modules) and os.environ["ORT_DISABLE_TELEMETRY"] == "1"
import onnxruntime
onnxruntime.SessionOptions()
{SHOW_SWITCHES}
"""
    assert printed(script, HOME=str(home)) == ["1", "1"]
    assert not list(home.iterdir())  # With telemetry, it saves a device id there.


def test_a_runtime_that_was_loaded_earlier_is_told_directly():
    assert printed(LOADED_EARLIER) == ["disabled"]


def test_the_users_own_choice_stands():
    assert printed(LOADED_EARLIER + SHOW_SWITCHES, **dict.fromkeys(SWITCHES, "0")) == ["0", "0"]


@pytest.mark.parametrize("name", ["any_classifier", "own_loop", "service"])
def test_the_examples_import_dubio_before_those_libraries(name):
    statements = ast.parse((Path(__file__).parents[2] / f"examples/{name}.py").read_text("utf-8")).body
    earlier, _ = "\n".join(map(ast.unparse, statements)).split("\nimport dubio\n")
    assert printed(f"{earlier}\nimport sys; print(*{{'onnxruntime', 'transformers'}} & set(sys.modules))") == []
