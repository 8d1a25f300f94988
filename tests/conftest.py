import os
from pathlib import Path

import pytest

from tests.support.programs import REAL_MODEL


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that take minutes")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if "slow" in item.keywords])
        items[:] = [item for item in items if "slow" not in item.keywords]


@pytest.fixture(scope="session")
def public_data():
    """The folder of public datasets, templates and tokenizer vectors, which are not part of the repository."""
    folder = os.environ.get("BRAID_TEST_DATA")
    if not folder:
        pytest.skip("BRAID_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def real_model():
    """SmolLM2-135M-Instruct's folder in the Hugging Face cache."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "model.safetensors"]))
