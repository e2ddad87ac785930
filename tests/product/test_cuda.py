"""The cases of tests/device_cases.py on a real GPU, in each precision."""

import pytest
import torch

from device_cases import CASES, Bench, hurry
from pictures import write_transformer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="It needs an NVIDIA GPU, and torch finds none.")


@pytest.fixture(scope="session")
def transformer(tmp_path_factory):
    return write_transformer(tmp_path_factory.mktemp("transformer"))


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("precision", ["bfloat16", "float16", "float32"])
def test_on_cuda(precision, case, backbone, transformer, captioned, monkeypatch):
    hurry(monkeypatch)
    if precision == "bfloat16" and torch.cuda.get_device_capability()[0] < 8:
        pytest.skip("This GPU has no bfloat16.")
    if precision == "float16":  # dubio chooses it only on an older GPU.
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (7, 5))
    device, mixed = torch.device("cuda", torch.cuda.current_device()), False if precision == "float32" else None
    CASES[case](Bench(device, precision, mixed, backbone, transformer, captioned))
