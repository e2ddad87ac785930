import builtins
import os
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_the_loss_and_the_vote_work_in_a_loop_of_ones_own():
    result = runpy.run_path(EXAMPLES / "own_loop.py")
    assert result["accuracy"] > 0.9
    assert result["confidence"] == pytest.approx(result["accuracy"], abs=0.05)


def test_the_noise_model_works_on_another_classifier():
    result = runpy.run_path(EXAMPLES / "any_classifier.py")
    true, noise, answered = result["true"], result["noise"], result["answered"]
    assert noise.wrong_share == pytest.approx((noise.label_issues().sort_index().given != true).mean(), abs=0.02)
    assert answered.mean() > 0.7
    assert (noise.calibrate(result["probabilities"]).argmax(1) != true)[answered].mean() < 0.035


@pytest.mark.parametrize("chosen", [{}, {"ORT_DISABLE_TELEMETRY": "0"}])
def test_telemetry_is_off_before_onnx_runtime_is_imported_unless_the_user_chose(monkeypatch, chosen):
    def stop_at_onnxruntime(name, *rest, real=builtins.__import__):
        if name == "onnxruntime":
            raise ModuleNotFoundError(name)
        return real(name, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", environment := dict(chosen))
        patch.setattr(builtins, "__import__", stop_at_onnxruntime)
        with pytest.raises(ModuleNotFoundError, match="onnxruntime"):
            runpy.run_path(EXAMPLES / "onnx_only.py")
    assert environment == (chosen or {"ORT_DISABLE_TELEMETRY": "1"})
