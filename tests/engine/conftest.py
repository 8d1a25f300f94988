import pytest

from tests.support.layouts import make_jobs


@pytest.fixture(scope="session")
def jobs(tmp_path_factory):
    return make_jobs(tmp_path_factory.mktemp("sweep"))
