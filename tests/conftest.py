import importlib.util
import itertools
import os
import signal
from collections import defaultdict
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.programs import REAL_MODEL, write_rows  # noqa: E402

# Tests run in parallel, so idle threads must not spin.
os.environ["OMP_WAIT_POLICY"] = "passive"
# Otherwise bitsandbytes would compile its kernels.
os.environ["TORCHDYNAMO_DISABLE"] = "1"
# Hides bf16 from oneDNN, so `precision auto` is fp32 on every machine. The 16-bit tests unset this.
os.environ["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE"
# A script's background job inherits an ignored SIGINT, under which the tests of Ctrl-C would fail or wait forever.
signal.signal(signal.SIGINT, signal.default_int_handler)

NO_PUBLIC_DATA = "BRAID_TEST_DATA is not set"


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that take minutes")
    parser.addoption("--kills", type=int, default=10, help="how many kills come at seeded moments")
    parser.addoption("--gpu", action="store_true", help="run the tests for a GPU in place of the others")
    parser.addoption("--rehearse", action="store_true", help="with --gpu, run those tests on the CPU")
    parser.addoption("--null-gpu", action="store_true", help="run the tests over the null GPU in place of the others")


def pytest_configure(config):
    if not config.getoption("--gpu") or config.getoption("--rehearse"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_ignore_collect(collection_path, config):
    """A GPU machine may lack the packages that the other tests import."""
    if collection_path.name == "vision" and (config.getoption("--null-gpu") or config.getoption("--gpu")):
        return True
    if not collection_path.match("test_*.py"):
        return None
    if (collection_path.parent.name == "null_gpu") != config.getoption("--null-gpu"):
        return True
    if config.getoption("--gpu") and "mark.gpu" not in collection_path.read_text():
        return True


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """This runs after -k has chosen, so a sample is taken from the cases that were asked for."""
    counters = defaultdict(itertools.count)
    case_number = {item: next(counters[item.function]) for item in items}

    def is_wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        on_this_device = marks & {"gpu", "gpu_too"} if config.getoption("--gpu") else "gpu" not in marks
        # A trial run on the CPU takes only one case of each test that runs on the CPU anyway.
        if config.getoption("--rehearse") and "gpu_too" in marks and case_number[item] > 0:
            return False
        sampled = None if config.getoption("--gpu") else item.get_closest_marker("sampled")
        is_slow = "slow" in marks or (sampled is not None and case_number[item] % sampled.args[0] != 0)
        return on_this_device and (config.getoption("--slow") or not is_slow)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


def pytest_terminal_summary(terminalreporter):
    if count := sum(NO_PUBLIC_DATA in str(report.longrepr) for report in terminalreporter.stats.get("skipped", [])):
        terminalreporter.line(f"{count} tests were skipped for want of public data: see docs/building.md#tests-and-ci")


@pytest.fixture(scope="session")
def gpu(pytestconfig):
    """The device that the GPU tests run on."""
    return "cpu" if pytestconfig.getoption("--rehearse") else "cuda:0"


@pytest.fixture(scope="session")
def real_gpu(gpu):
    if gpu == "cpu":
        pytest.skip("this cannot be rehearsed on the CPU")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public datasets, templates and tokenizer vectors, which are not part of the repository."""
    folder = os.environ.get("BRAID_TEST_DATA")
    if not folder:
        pytest.skip(NO_PUBLIC_DATA)
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def public_template(request):
    """Returns a function from a chat template's name to its file. TRL ships most, and the rest are public data."""

    def find(name):
        shipped = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates") / f"{name}.jinja"
        return shipped if shipped.exists() else request.getfixturevalue("public_data") / "templates" / shipped.name

    return find


@pytest.fixture(scope="session")
def real_model():
    """SmolLM2-135M-Instruct's folder in the Hugging Face cache."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(REAL_MODEL, allow_patterns=["*.json", "model.safetensors"]))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A Llama with tied embeddings and no tokenizer. Copy it before changing it."""
    from tests.support.models import make_model

    return make_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory, real_model):
    from tests.support.models import make_chat_model

    return make_chat_model(tmp_path_factory.mktemp("chat"), real_model)


@pytest.fixture(scope="session")
def rows():
    from tests.support.models import uneven_rows

    return uneven_rows(11)


@pytest.fixture(scope="session")
def data(tmp_path_factory, rows):
    return write_rows(tmp_path_factory.mktemp("data") / "rows.jsonl", rows)


@pytest.fixture
def job(tiny_model, data, tmp_path, pytestconfig, gpu):
    """Options for `braid train`: three steps per epoch, the last with a partial batch."""
    options = dict(model=tiny_model, data=data, output_dir=tmp_path / "out", global_batch_size=4, learning_rate=1e-3)
    return options | (dict(device=gpu, precision="fp32", threads=2) if pytestconfig.getoption("--gpu") else {})
