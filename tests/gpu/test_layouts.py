"""Several ranks on one GPU."""

import json
import subprocess

import pytest
from pytest import approx

from tests.support.layouts import (
    THREE_STEPS,
    assert_same_result,
    expert_layouts,
    layouts,
    make_jobs,
    request,
    train_in_process,
)
from tests.support.models import GPU_SIZES, make_model, uneven_rows
from tests.support.oracle import assert_tensors_close, checkpoint_tensors, column, first_gradients, metrics
from tests.support.processes import free_port
from tests.support.programs import command, environment_with, pass_on_failed_checks, write_rows

pytestmark = pytest.mark.gpu

PARTS = 4


@pytest.fixture(scope="session")
def jobs(tmp_path_factory, gpu):
    """The sizes suit the attention kernels and 16-byte memory accesses."""
    sizes = dict(hidden_size=72, intermediate_size=96, head_dim=16)
    return make_jobs(tmp_path_factory.mktemp("sweep"), sizes, device=gpu, precision="fp32")


@pytest.mark.parametrize("part", range(PARTS))
def test_every_layout_gives_one_ranks_result_while_streams_stall(part, jobs, gpu, tmp_path):
    cases = list(enumerate([*layouts(), *expert_layouts()]))[part::PARTS]
    if gpu == "cpu":
        cases = cases[:2]  # The CPU has its own sweep.
    train_in_process(
        *(
            request(ranks, jobs[model] | options | dict(output_dir=tmp_path / str(seed)), stress_seed=seed)
            for seed, (model, ranks, options) in cases
        )
    )
    for seed, (model, _, _) in cases:
        folder, alone = tmp_path / str(seed), jobs[model]["output_dir"]
        assert_same_result(folder, alone)
        assert metrics(folder, "eval.jsonl") == [approx(line, rel=1e-4) for line in metrics(alone, "eval.jsonl")]


@pytest.mark.parametrize("layout", [dict(zero=3), dict(sequence_parallel=2), dict(pipeline_stages=2)], ids=json.dumps)
def test_ranks_in_bf16_with_rows_long_enough_for_cudnn(layout, gpu, tmp_path):
    job = THREE_STEPS | dict(
        model=make_model(tmp_path / "model", "qwen2", **GPU_SIZES, use_sliding_window=False), global_batch_size=6,
        data=write_rows(tmp_path / "rows.jsonl", uneven_rows(6, longest=700)), device=gpu, precision="bf16",
        max_steps=1,
    )  # fmt: skip
    train_in_process(
        request(1, job | dict(output_dir=tmp_path / "one", precision="fp32")),
        request(2, job | layout | dict(output_dir=tmp_path / "two"), stress_seed=0),
    )
    assert_tensors_close(first_gradients(tmp_path / "two"), first_gradients(tmp_path / "one"), 0.08)


LOSSY = dict(zero_quantized_weights=True, zero_quantized_gradients=True, optimizer_state_dtype="int8")


def test_full_determinism_gives_the_same_bits_under_stress_and_over_a_resume(jobs, tmp_path):
    for index, layout in enumerate([dict(zero=1), dict(pipeline_stages=2, sequence_parallel=2, zero=3), LOSSY]):
        job = jobs["tied"] | layout | dict(precision="bf16", full_determinism=True, micro_batch_tokens=140)
        calm, again = tmp_path / f"calm{index}", tmp_path / f"again{index}"
        train_in_process(
            request(4, job | dict(output_dir=calm)),
            request(4, job | dict(output_dir=again, resume=calm / "checkpoints/step-000001"), stress_seed=0),
        )
        assert_tensors_close(checkpoint_tensors(again, 3), checkpoint_tensors(calm, 3), 0)
        assert column(metrics(calm), "loss") == approx(column(metrics(jobs["tied"]["output_dir"]), "loss"), rel=0.02)


def test_the_trace_has_the_gpus_times_and_shows_its_streams_overlap(jobs, tmp_path):
    options = jobs["tied"] | dict(zero=3, output_dir=tmp_path, trace=True, max_steps=2, eval_data=None)
    train_in_process(request(2, options, collective_delay_ms=120, compute_delay_ms=8))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]

    def spans(verb):
        named = [event for event in events if event["pid"] == 0 and event["name"].startswith(verb + " ")]
        return [(event["ts"], event["ts"] + event["dur"]) for event in named]

    assert min(end - begin for begin, end in spans("gather")) > 15_000
    assert sum(any(begin < done < end for begin, end in spans("gather")) for _, done in spans("forward")) >= 2


@pytest.mark.parametrize(
    "layout",
    [dict(zero=3), dict(zero=0), dict(pipeline_stages=2), dict(sequence_parallel=2, full_determinism=True)],
    ids=json.dumps,
)
def test_two_processes_over_nccl(layout, jobs, gpu, tmp_path):
    """NCCL refuses two ranks on one GPU of one host, so each rank is told that it is on a different host."""
    options = (
        jobs["tied"]
        | layout
        | dict(output_dir=tmp_path, nnodes=2, ranks=1, master_addr="127.0.0.1", master_port=free_port())
    )
    nodes = [
        subprocess.Popen(
            command("train", **options, node_rank=node, threads=1),
            env=environment_with(
                dict(NCCL_HOSTID=f"node{node}", NCCL_SOCKET_IFNAME="lo", NCCL_IB_DISABLE=1, NCCL_DEBUG="VERSION")
            ),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for node in (0, 1)
    ]
    try:
        said = [node.communicate(timeout=90)[0] for node in nodes]
    finally:
        for node in nodes:
            node.kill()
    assert [node.returncode for node in nodes] == [0, 0], said
    pass_on_failed_checks("".join(said))
    assert ("NCCL version" in said[0]) == (gpu != "cpu")
    assert metrics(tmp_path)[0]["bytes_sent_across_nodes"] > 0
    assert_same_result(tmp_path, jobs["tied"]["output_dir"])
