import itertools
import json
import shutil
from collections import defaultdict

import pytest

from bench import null_gpu
from bench.gpu_works import write_byte_tokenizer
from tests.support.programs import BUILD, ROOT, braid, write_rows

# Qwen3's attention head size, in a model small enough to save quickly.
SMALL = dict(
    model_type="qwen3", num_hidden_layers=2, hidden_size=256, intermediate_size=512, num_attention_heads=4,
    num_key_value_heads=2, head_dim=128, vocab_size=1024, max_position_embeddings=8192, tie_word_embeddings=True,
)  # fmt: skip


def assert_ranks_agree(logs):
    """Asserts that a group's ranks call the same collectives in the same order, and that receives match sends."""
    collectives, transfers = defaultdict(lambda: defaultdict(list)), defaultdict(lambda: defaultdict(list))
    for log in logs:
        for group, rank, _ in map(str.split, log.of_kind("communicator")):
            collectives[group][rank] = []
        for group, rank, call, size, *peer in map(str.split, log.of_kind("nccl")):
            if peer:
                transfers[group, *((rank, *peer) if call == "send" else (*peer, rank))][call].append(size)
            else:
                collectives[group][rank].append((call, size))
    for calls in collectives.values():
        assert all(first == second for first, second in itertools.pairwise(calls.values()))
    for sizes in transfers.values():
        assert sizes["send"] == sizes["receive"]


class Card:
    """Runs commands on the null GPU. `logs` holds the last command's logs, and `worker` its training process's log."""

    def __init__(self, folder, home):
        self.folders = (folder / f"log{index}" for index in itertools.count())
        self.home = home

    def variables(self, planted=None, **settings):
        self.folder = next(self.folders)
        variables = null_gpu.variables(BUILD, self.folder) | dict(BRAID_HOME=self.home, PLANTED=planted)
        if planted:
            variables["LD_PRELOAD"] = f"{BUILD}/tests/null_gpu/libplanted_faults.so:{variables['LD_PRELOAD']}"
        return variables | {f"NULL_GPU_{name.upper()}": value for name, value in settings.items()}

    @property
    def logs(self):
        return null_gpu.read_logs(self.folder)

    @property
    def worker(self):
        return next(log for log in self.logs if log.steps())

    @property
    def faults(self):
        return [fault for log in self.logs for fault in log.of_kind("fault")]

    def run(self, *arguments, card=None, **options):
        """Runs a command and asserts that the null GPU saw no host-side fault and that no kernel failed its check."""
        result = braid(*arguments, env=self.variables(**card or {}), **options)
        assert not self.faults and "FAILED ITS CHECK" not in result.stderr and "REPLAYED" not in result.stderr
        assert_ranks_agree(self.logs)
        return result


@pytest.fixture(scope="session")
def measured_home(tmp_path_factory):
    """A BRAID_HOME with the null GPU's measured memory but an H100's throughput, since the null GPU takes no time."""
    home = tmp_path_factory.mktemp("home")
    Card(tmp_path_factory.mktemp("measure"), home).run("measure", device="cuda", threads=1)
    (file,) = home.glob("machines/*.json")
    rates = dict(
        fp32_flops=47e12, narrow_flops=690e12, memory_bandwidth=2.3e12, bus_bandwidth=45e9, launch_seconds=5e-6
    )
    file.write_text(json.dumps(json.loads(file.read_text()) | rates))
    return home


@pytest.fixture
def card(measured_home, tmp_path):
    return Card(tmp_path, shutil.copytree(measured_home, tmp_path / "home"))


@pytest.fixture
def job(tmp_path):
    """Three steps of two micro-batches, with rows that are long enough for cuDNN."""
    model = tmp_path / "model"
    model.mkdir()
    (model / "config.json").write_text(json.dumps(SMALL))
    write_byte_tokenizer(model)
    ids = [[row] * length for row, length in enumerate([700, 300, 41, 2, 513, 400, 90], 3)]
    return dict(
        model=model, init="random", data=write_rows(tmp_path / "rows.jsonl", [dict(input_ids=row) for row in ids]),
        output_dir=tmp_path / "out", device="cuda", threads=1, max_steps=3, global_batch_size=7, save_steps=0,
        micro_batch_tokens=1100,
    )  # fmt: skip


@pytest.fixture
def grpo(job):
    write_rows(job["data"], [dict(prompt=f"{number} " * 150) for number in range(8)])
    return job | dict(task="grpo", reward="length:3", global_batch_size=4, max_completion_length=4, lora_r=8)


@pytest.fixture(scope="session")
def published():
    """Returns a function that loads the config of a model in recipes/models."""
    return lambda name: json.loads((ROOT / "recipes/models" / f"{name}.json").read_text())
