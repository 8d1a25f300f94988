"""Elastic training: resuming with a different world size, parallel layout or set of nodes."""

import os
import shlex
import subprocess

import pytest

from tests.support.layouts import EXPERT_OPTIONS, THREE_STEPS, assert_same_result, exported, plan_of
from tests.support.models import edit_json, make_model
from tests.support.oracle import assert_tensors_close, column, metrics
from tests.support.processes import SECOND_NODE, isolated
from tests.support.programs import braid, command, environment_with
from tests.support.saves import assert_tidy, at_point, leave_snapshots, result_of, steps_logged, undisturbed

ON_DISK = dict(offload_optimizer="disk", offload_params="disk")
JOURNEYS = [
    [dict(ranks=2), dict(ranks=3), dict(ranks=1)],
    [dict(ranks=2, zero=3), dict(ranks=2, pipeline_stages=2), ON_DISK],
]


def assert_same_longer_result(folder, job):
    undisturbed(job)
    ours, theirs = metrics(folder), metrics(folder.with_name("undisturbed"))
    for key in ("step", "tokens", "label_tokens", "learning_rate"):
        assert column(ours, key) == column(theirs, key)
    assert column(ours, "loss") == pytest.approx(column(theirs, "loss"), abs=1e-3)
    assert_tensors_close(exported(folder), exported(folder.with_name("undisturbed")), 1e-3)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("journey", JOURNEYS)
def test_a_run_that_stops_after_each_step_and_changes_its_layout_has_the_same_result(journey, job, tmp_path):
    job |= THREE_STEPS
    braid("train", **job | dict(output_dir=tmp_path / "alone"))
    for layout, status in zip(journey, (75, 75, 0), strict=True):
        braid("train", **job, **layout, max_runtime=0.001, status=status)
        assert plan_of(job["output_dir"]).items() >= layout.items()
    assert_same_result(job["output_dir"], tmp_path / "alone")


@pytest.mark.sampled(2)
@pytest.mark.parametrize("journey", JOURNEYS)
def test_a_killed_run_resumes_from_snapshots_on_other_layouts_with_the_same_result(journey, job):
    out = job["output_dir"]
    job |= dict(global_batch_size=None, per_device_train_batch_size=2, max_steps=10, warmup_steps=2)
    for layout in journey[:2]:
        leave_snapshots(job | layout | dict(snapshot_steps=1), 4)
    assert steps_logged(out) == 7
    assert "Resuming after step 6, from /dev/shm" in braid("train", **job, **journey[2]).stderr
    assert_tidy(out)
    assert_same_longer_result(out, job | dict(per_device_train_batch_size=4))


@pytest.mark.slow
def test_repartitioning_experts_on_resume_gives_the_same_result(job, tmp_path):
    job |= EXPERT_OPTIONS["idle_experts"] | dict(model=make_model(tmp_path / "model", "deepseek_v3"), max_steps=10)
    for ranks in (2, 3):
        leave_snapshots(job | dict(ranks=ranks, expert_parallel=ranks, snapshot_steps=1), 4)
    assert "Resuming after step 6, from /dev/shm" in braid("train", **job).stderr
    assert_same_longer_result(job["output_dir"], job)
    assert metrics(job["output_dir"], "experts.jsonl") == metrics(tmp_path / "undisturbed", "experts.jsonl")


@pytest.mark.slow
def test_on_the_same_hardware_a_run_keeps_its_layout(job, tmp_path):
    job |= dict(
        ranks=2, max_runtime=0.001, model_overrides=dict(hidden_size=600, intermediate_size=4000), init="random"
    )
    cache = dict(BRAID_HOME=tmp_path / "cache")

    def layout_of(**options):
        braid("train", **job | options, env=cache, status=75)
        plan = plan_of(options.get("output_dir", job["output_dir"]))
        return [plan[name] for name in ("zero", "pipeline_stages", "sequence_parallel")]

    braid("plan", **job, env=cache)
    (figures,) = (tmp_path / "cache").rglob("*.json")
    edit_json(figures, node_bandwidth=1e12)
    first = layout_of()
    edit_json(figures, node_bandwidth=1e6)
    assert layout_of() == first != layout_of(output_dir=tmp_path / "new")


SHELL_HELPERS = """
    record() { python -S -c "import json; run = json.load(open('$out/run.json')); print($1)" 2> /dev/null; }
    steps() { cat "$out/metrics.jsonl" 2> /dev/null | wc -l; }
    trains_on() {
        until [ "$(record "run['status'], run['plan']['ranks']")" = "running $1" ]; do sleep 0.1; done
        local from=$(steps)
        until [ "$(steps)" -gt $((from + 2)) ]; do sleep 0.05; done
    }
    on_own_node() { exec unshare --mount bash -c 'mount -t tmpfs own /dev/shm; exec "$@"' - "$@"; }
"""


def run_slowly(script, job, tmp_path, seconds=200, **variables):
    """Runs a shell script with snapshots slowed until it removes the file $slow, so training cannot finish early."""
    (tmp_path / "slow").touch()
    variables |= at_point("slot marked", "slow", tmp_path / "slow") | dict(
        out=job["output_dir"], slow=tmp_path / "slow"
    )
    result = subprocess.run(
        isolated(f"mount -t tmpfs own /dev/shm\n{SHELL_HELPERS}{script}"),
        capture_output=True, text=True, env=environment_with(variables), timeout=seconds, cwd=tmp_path,
    )  # fmt: skip
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.slow
def test_a_node_leaves_torchrun_and_rejoins(job, tmp_path):
    job |= dict(max_steps=400, learning_rate=1e-4, snapshot_steps=1, save_steps=2)
    agent = (
        "torchrun --nnodes 1:2 --max-restarts 9 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:29400 --rdzv-id job"
        " --local-addr 127.0.0.1 --rdzv-conf is_host={},last_call_timeout=1,keep_alive_interval=1 --no-python "
    )
    first, second = (agent.format(host) + shlex.join(command("train", **job)) for host in (1, 0))
    said = run_slowly(
        f"""
        # Or an agent that joins later waits for an address that the first never posts again.
        export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1
        {first} & first=$!
        on_own_node {second} & second=$!
        trains_on 2
        kill -9 $second
        trains_on 1
        on_own_node {second} & second=$!
        trains_on 2
        rm $slow
        wait $first
        wait $second
        ! ls /dev/shm | grep braid
        """,
        job,
        tmp_path,
    )
    assert said.count("Resuming after step") >= 2
    assert_same_longer_result(job["output_dir"], job)


@pytest.mark.slow
def test_a_restart_by_torchrun_through_a_script_does_not_replace_its_own_run(job, tmp_path):
    job |= dict(max_steps=50, snapshot_steps=1, resume="never", overwrite_output_dir=True)
    (tmp_path / "run.sh").write_text(f"{shlex.join(command('train', **job))}\nexit $?")
    said = run_slowly(
        """
        torchrun --standalone --max-restarts 1 --no-python bash run.sh & agent=$!
        trains_on 1
        kill -9 $(record "run['pids'][0]")
        rm $slow
        wait $agent
        """,
        job,
        tmp_path,
    )
    assert ", from /dev/shm/braid-" in said
    assert result_of(job["output_dir"]) == undisturbed(job)


@pytest.mark.slow
def test_a_worker_is_killed_under_dlrover(job, tmp_path):
    if "BRAID_DLROVER" not in os.environ:
        pytest.skip("BRAID_DLROVER is not set")
    job |= dict(max_steps=100, snapshot_steps=1, save_steps=0)
    said = run_slowly(
        f"""
        PATH=$BRAID_DLROVER/bin:$PATH
        dlrover-run --standalone --nnodes 1 --nproc-per-node 2 --max-restarts 2 --no-python \\
            {shlex.join(command("train", **job))} & agent=$!
        trains_on 2
        kill -9 $(record "run['pids'][1]")
        rm $slow
        wait $agent
        """,
        job,
        tmp_path,
    )
    assert ", from /dev/shm/braid-" in said
    assert result_of(job["output_dir"]) == undisturbed(job | dict(ranks=2))


@pytest.mark.slow
def test_a_cut_network_ends_both_nodes_and_their_launchers_commit_the_last_snapshot(job, tmp_path):
    job |= dict(max_steps=100, snapshot_steps=1, save_steps=0, zero=3)
    words = shlex.join(command("train", **job, nnodes=2, master_addr="10.7.0.1", heartbeat_timeout=3))
    said = run_slowly(
        f"""
        {SECOND_NODE}
        on_own_node $there {words} --node-rank 1 & second=$!
        {words} --node-rank 0 & first=$!
        trains_on 2
        ip link set near down
        for node in $first $second; do wait $node && exit 9 || [ $? = 1 ]; done
        """,
        job,
        tmp_path,
    )
    assert "rank 0 stopped responding" in said and "rank 1 stopped responding" in said
    finished = steps_logged(job["output_dir"])
    said = braid("train", **job, ranks=2).stderr
    assert f"Resuming after step {finished}," in said or f"Resuming after step {finished - 1}," in said
    assert result_of(job["output_dir"])[0] == undisturbed(job | dict(ranks=2))[0]
