import gc
import os
import sys

import pytest
from hypothesis import HealthCheck, settings

os.environ["HF_HUB_OFFLINE"] = "1"

# Torch and transformers make a million lasting objects, which the collector would walk again and again.
gc.set_threshold(100_000)

# Neither the examples nor the verdict depend on chance or on the machine's speed.
settings.register_profile(
    "quick",
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The slow tests start first, so that no process is left with a long one when the others have finished."""
    items.sort(key=lambda item: item.path.parent.name != "product")


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DUBIO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _torch_seeded():
    """No test trains with this seed, so a training that changes the global generator is still noticed."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(8128)
