import functools

import pytest

from tests.support.vision import make_vision_model, real_vision_model, write_mixed_rows


@pytest.fixture(scope="session")
def vision_model(tmp_path_factory):
    """Returns a function that gives a tiny model of a family. Copy one before changing it."""
    return functools.cache(lambda name: make_vision_model(tmp_path_factory.mktemp(name), name))


@pytest.fixture(scope="session")
def mixed(tmp_path_factory):
    return write_mixed_rows(tmp_path_factory.mktemp("mixed"))


@pytest.fixture(scope="session")
def smolvlm():
    return real_vision_model()
