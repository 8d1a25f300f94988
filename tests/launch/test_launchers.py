"""The same binary under each launcher."""

import os
import shlex
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.layouts import THREE_STEPS, assert_same_result, exported, plan_of
from tests.support.oracle import checkpoint_tensors, column, metrics
from tests.support.processes import (
    ENDLESS,
    SECOND_NODE,
    ending,
    free_port,
    isolated,
    running,
    worker,
    workers_once_training,
)
from tests.support.programs import braid, command, environment_with, refusal

MPI_AS_ROOT = dict(
    OMPI_ALLOW_RUN_AS_ROOT=1, OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1, PRTE_MCA_rmaps_default_mapping_policy=":oversubscribe"
)


@pytest.fixture(scope="module")
def alone(tiny_model, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    braid(
        "train", model=tiny_model, data=data, output_dir=folder, global_batch_size=4, learning_rate=1e-3, **THREE_STEPS
    )
    return folder


def run_isolated(script):
    result = subprocess.run(
        isolated(script), capture_output=True, text=True, env=environment_with(MPI_AS_ROOT), timeout=400
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.mark.sampled(6)
@pytest.mark.parametrize("launcher", ["braid", "torchrun", "accelerate", "deepspeed", "mpirun"])
def test_the_printed_command_trains_under_its_launcher(launcher, job, alone, tmp_path):
    job["output_dir"] = tmp_path / "it's a $folder; `here`"
    printed = braid("train", **job | THREE_STEPS, ranks=2, zero=3, print_launch=launcher).stdout
    assert not job["output_dir"].exists()
    run_isolated(printed)
    assert plan_of(job["output_dir"])["ranks"] == 2
    assert_same_result(job["output_dir"], alone)


def test_print_launch_names_every_launcher_and_the_rendezvous(job):
    page = braid("train", "--print-launch", **job, ranks=8, nnodes=2, master_addr="head", master_port=1234).stdout
    titles, commands = page.splitlines()[::2], page.splitlines()[1::2]
    assert [title.split()[1].strip(",") for title in titles] == [
        "braid",
        "torchrun",
        "accelerate",
        "deepspeed",
        "srun",
        "mpirun",
    ]
    assert all("1234" in shlex.split(line) for line in commands)
    assert commands[4].startswith("srun --nodes 2 --ntasks-per-node 8 ")


@pytest.mark.slow
def test_ranks_rendezvous_again_when_torchrun_restarts_them(job):
    folder = job["output_dir"]
    words = shlex.join(command("train", **job, max_steps=300, save_steps=1))
    said = run_isolated(f"""
        torchrun --standalone --max-restarts 1 --nproc-per-node 2 --no-python {words} &
        until [ -e {folder}/checkpoints/step-000002 ]; do sleep 0.01; done
        kill -9 $(python -S -c 'import json; print(json.load(open("{folder}/run.json"))["pids"][1])')
        wait $!
    """).stderr
    assert "Resuming after step" in said
    assert column(metrics(folder), "step") == list(range(1, 301))


def test_workers_die_with_torchrun(job):
    folder = job["output_dir"]
    words = shlex.join(command("train", **job | ENDLESS))
    run_isolated(f"""
        torchrun --standalone --nproc-per-node 2 --no-python {words} &
        until [ -s {folder}/metrics.jsonl ]; do sleep 0.05; done
        kill -9 $!
        timeout 30 flock {folder}/.lock true
    """)


def test_two_nodes_in_network_namespaces(job, alone):
    words = shlex.join(
        command("train", **job | THREE_STEPS, ranks=2, nnodes=2, master_addr="10.7.0.1", zero=3, shard_size=2)
    )
    run_isolated(f"""
        {SECOND_NODE}
        $there {words} --node-rank 1 & second=$!
        {words} --node-rank 0
        wait $second
    """)
    assert plan_of(job["output_dir"])["ranks"] == 4
    assert_same_result(job["output_dir"], alone)


@pytest.mark.parametrize(
    "variables",
    [
        lambda rank: dict(
            SLURM_PROCID=rank, SLURM_STEP_NUM_TASKS=2, SLURM_LOCALID=0, SLURM_NODEID=rank, SLURM_JOB_ID=os.getpid(),
            SLURM_STEP_ID=0, SLURM_STEP_TASKS_PER_NODE="1(x2)", SLURM_JOB_NODELIST="127.0.0.[1-2,9],other",
        ),
        lambda rank: dict(PMI_RANK=rank, PMI_SIZE=2, MPI_LOCALRANKID=rank, MPI_LOCALNRANKS=2),
    ],
    ids=["srun", "mpich"],
)  # fmt: skip
def test_the_variables_of_other_launchers(variables, job, alone):
    with ExitStack() as stack:
        ranks = [
            stack.enter_context(running(command("train", **job | THREE_STEPS), variables(rank))) for rank in (0, 1)
        ]
        assert [ending(rank)[0] for rank in ranks] == [0, 0]
    assert plan_of(job["output_dir"])["ranks"] == 2
    assert_same_result(job["output_dir"], alone)


def test_a_batch_script_is_one_process(job):
    braid("train", **job, max_steps=1, env=dict(SLURM_PROCID=0, SLURM_NTASKS=8, SLURM_JOB_NODELIST="other"))
    assert plan_of(job["output_dir"])["ranks"] == 1


TWO_HERE = dict(RANK=0, WORLD_SIZE=2, LOCAL_RANK=0, LOCAL_WORLD_SIZE=2, GROUP_RANK=0, MASTER_PORT=1)


@pytest.mark.parametrize(
    ("options", "variables", "words"),
    [
        (dict(ranks=4), TWO_HERE, "ranks is 4, but the launcher started 2"),
        (dict(nnodes=2), TWO_HERE, "nnodes is 2, but"),
        (dict(node_rank=1), TWO_HERE, "node_rank is 1, but"),
        (dict(shard_size=3), TWO_HERE, "must divide the number of ranks, 2"),
        (dict(per_device_train_batch_size=4), TWO_HERE, "x 2 ranks is 8"),
        ({}, TWO_HERE | dict(RANK=2), "rank 2 (local rank 0) with a world size of 2"),
        ({}, TWO_HERE | dict(WORLD_SIZE="two"), "WORLD_SIZE must be a whole number"),
        ({}, dict(OMPI_COMM_WORLD_RANK=0, OMPI_COMM_WORLD_SIZE=4, OMPI_COMM_WORLD_LOCAL_SIZE=2), "need master_addr"),
        (dict(gpus=2), {}, "2 GPUs are asked for on this node, and 0 are visible"),
        (dict(ranks=2, device="cuda"), {}, "2 GPUs are asked for"),
        (dict(ranks=2, gpus=3), {}, "set one"),
        (dict(ranks=2, zero=0, shard_size=2), {}, "no effect with zero 0"),
        (dict(nnodes=2, node_rank=0), {}, "needs master_addr"),
        (dict(nnodes=2, master_addr="127.0.0.1"), {}, "needs node_rank"),
        (dict(nnodes=2, node_rank=2), {}, "must be below nnodes"),
        (dict(trace="/no/such/folder/trace.json"), {}, "there is no folder"),
    ],
)
def test_refused(options, variables, words, job):
    assert words in refusal("train", **job | options, env=variables | dict(CUDA_VISIBLE_DEVICES=""))


def test_a_config_in_a_pipe_is_not_lost_on_the_way_to_the_workers(job):
    words = command("train", "/dev/stdin", **job, ranks=2)
    result = subprocess.run(words, input="lora_r: 4", capture_output=True, text=True)
    assert result.returncode == 2 and "/dev/stdin can be read only once" in result.stderr


def test_the_trace_replaces_no_other_file(job):
    for path in (job["data"], job["output_dir"] / "metrics.jsonl"):
        assert "is not a trace" in refusal("train", **job, trace=path)


def test_nodes_must_share_the_output_folder(job):
    folder = job["output_dir"]
    folder.mkdir()
    words = shlex.join(command("train", **job, max_steps=1, nnodes=2, master_addr="127.0.0.1"))
    said = run_isolated(f"""
        {words} --node-rank 0 & first=$!
        unshare --mount bash -c 'mount -t tmpfs own {folder}; "$@"' - {words} --node-rank 1 || echo "status $?"
        {words} --node-rank 1
        wait $first
    """)
    assert "status 2" in said.stdout and said.stderr.count("a file system that all nodes share") == 2


def listening_addresses(pid):
    own = {os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()}  # noqa: PTH115
    rows = [
        line.split()
        for name in ("tcp", "tcp6")
        if (table := Path(f"/proc/net/{name}")).exists()
        for line in table.read_text().splitlines()[1:]
    ]
    return {row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own}


def test_local_jobs_get_their_own_ports_on_loopback_and_their_own_cores(job, tmp_path):
    with ExitStack() as stack:
        for name, port in [("first", None), ("second", 0)]:
            options = job | ENDLESS | dict(output_dir=tmp_path / name, ranks=2, master_port=port)
            stack.enter_context(running(command("train", **options)))
        for name in ("first", "second"):
            pids = workers_once_training(tmp_path / name)
            assert [listening_addresses(pid) for pid in pids] == [{"0100007F"}] * 2
            first, second = (
                set().union(*(os.sched_getaffinity(int(task.name)) for task in Path(f"/proc/{pid}/task").iterdir()))
                for pid in pids
            )
            assert not first & second or len(os.sched_getaffinity(0)) == 1


def test_a_worker_of_another_job_is_rejected_and_harms_nothing(job, tmp_path):
    port, job = free_port(), job | dict(max_steps=1)
    other = job | dict(output_dir=tmp_path / "other")
    with worker(0, 2, port, job) as first:
        for rank, world, options, words in [
            (1, 2, other, "another job"),
            (1, 3, job, "its world size is 2"),
            (0, 2, other, "Choose another master_port"),
        ]:
            with worker(rank, world, port, options) as stray:
                status, said = ending(stray)
                assert status == 2 and words in said
        with worker(1, 2, port, job) as second:
            assert [ending(first)[0], ending(second)[0]] == [0, 0]


def test_ranks_that_never_join_are_named(job):
    with worker(0, 3, free_port(), job | dict(rendezvous_timeout=1)) as first:
        status, said = ending(first)
    assert status == 1 and "gave up waiting for ranks 1, 2" in said


@pytest.mark.parametrize("to_group", [False, True])
def test_a_stop_saves_and_the_run_resumes_on_other_ranks_with_its_original_batch_size(to_group, job):
    folder = job["output_dir"]
    job |= ENDLESS | dict(global_batch_size=None, per_device_train_batch_size=2)
    with running(command("train", **job, ranks=2), start_new_session=True) as launcher:
        workers_once_training(folder)
        # With to_group, the stop request arrives twice, as it does under `timeout`.
        launcher.terminate()
        if to_group:
            time.sleep(0.01)
            os.killpg(launcher.pid, signal.SIGINT)
        assert ending(launcher)[0] == 75
    stopped_at = len(metrics(folder))
    with running(command("train", **job)) as resumed:
        said = iter(resumed.stderr.readline, "")
        assert any(f"Resuming after step {stopped_at}," in line for line in said)
        assert any("global_batch_size = 4" in line for line in said)


def test_a_stop_sent_to_one_stage_saves_them_all(job):
    folder = job["output_dir"]
    with running(command("train", **job, **ENDLESS, ranks=3, pipeline_stages=3)) as launcher:
        os.kill(workers_once_training(folder)[-1], signal.SIGTERM)
        assert ending(launcher)[0] == 75
    steps = len(metrics(folder))
    assert checkpoint_tensors(folder, steps).keys() == exported(job["model"]).keys()


def test_a_partition_that_spans_nodes_is_warned_of(job):
    job |= dict(
        max_steps=1, ranks=1, nnodes=4, master_addr="127.0.0.1", master_port=free_port(), zero_hpz_partition_size=2
    )
    with ExitStack() as stack:
        nodes = [stack.enter_context(running(command("train", **job, node_rank=node))) for node in range(4)]
        statuses, said = zip(*map(ending, nodes), strict=True)
    assert statuses == (0, 0, 0, 0) and "runs that are each on one node, so it saves less" in said[0]
