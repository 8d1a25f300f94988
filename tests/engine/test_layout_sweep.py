"""No parallel layout may change the result. Add each new layout option as an axis of `layouts`."""

import itertools
import json

import pytest
from peft import PeftModel
from pytest import approx

from tests.support.layouts import (
    THREE_STEPS,
    assert_same_result,
    expert_layouts,
    exported,
    layouts,
    plan_of,
    request,
    train_in_process,
)
from tests.support.models import load_model
from tests.support.oracle import (
    assert_tensors_close,
    checkpoint_tensors,
    column,
    distance,
    first_gradients,
    gradients_in_fp64,
    metrics,
    row_losses,
)
from tests.support.programs import NO_GENERATED_GEMMS, WHOLE_CPU, braid, json_lines, probe

ON_DISK = dict(offload_activations="disk", offload_optimizer="disk", offload_params="disk")
CASES = [(*layout, stressed) for layout in layouts() for stressed in (False, True)]
CASES += [(*layout, index % 2 == 1) for index, layout in enumerate(expert_layouts())]


def calm_twin(index):
    """Returns the case that has the same layout with no stress, which may be the case itself."""
    return index - 1 if CASES[index][3] and CASES[index - 1][:3] == CASES[index][:3] else index


@pytest.fixture(scope="module")
def selected(request):
    return {item.callspec.params["index"] for item in request.session.items if "swept" in item.fixturenames}


@pytest.fixture(scope="module")
def swept(jobs, tmp_path_factory, selected):
    """Each case's folder and error. Stress mode adds random delays to streams and fills freed buffers with NaN."""
    folders = {index: tmp_path_factory.mktemp("case") for index in sorted(selected | set(map(calm_twin, selected)))}
    requests = []
    for index, folder in folders.items():
        model, ranks, options, stressed = CASES[index]
        stress = dict(stress_seed=index) if stressed else {}
        requests.append(request(ranks, jobs[model] | options | dict(output_dir=folder), **stress))
    # Disable GEMM code generation: repeating it on every rank of every case takes longer than the training.
    answers = probe("ranks_probe", requests, env=NO_GENERATED_GEMMS)
    return {index: (folder, answer) for (index, folder), answer in zip(folders.items(), answers, strict=True)}


@pytest.mark.sampled(5)
@pytest.mark.parametrize("index", range(len(CASES)), ids=[json.dumps(case) for case in CASES])
def test_in_process_ranks_give_one_ranks_result(index, swept, jobs):
    model, ranks, options, _ = CASES[index]
    folder, answer = swept[index]
    alone = jobs[model]["output_dir"]
    assert answer["error"] is None
    plan = plan_of(folder)
    assert plan.items() >= {item for item in options.items() if item[0] != "nodes"} | {("ranks", ranks)}
    together = options.get("zero_hpz_partition_size", ranks // options["nodes"])
    two_hops = together > 1 and plan["shard_size"] % together == 0
    assert plan["shard_nodes"] == (plan["shard_size"] // together if two_hops else 1)
    assert_same_result(folder, alone)
    assert metrics(folder, "eval.jsonl") == [approx(line, rel=1e-4) for line in metrics(alone, "eval.jsonl")]
    if calm_twin(index) != index:
        assert_tensors_close(exported(folder), exported(swept[calm_twin(index)][0]), 0)


@pytest.mark.sampled(6)
@pytest.mark.parametrize(
    ("model", "layout"),
    [
        ("untied", dict(ranks=2, zero=0)),
        ("tied", dict(ranks=3, zero=1, micro_batch_tokens=140)),
        ("untied_lora_and_head", dict(ranks=2, zero=2, recompute=True)),
        ("tied", dict(ranks=4, zero=3, shard_size=2, micro_batch_tokens=1)),
        # These cases cover every pair of ZeRO, pipeline, sequence and data parallelism, and hpZ partitioning.
        ("deep_tied", dict(ranks=4, zero=2, pipeline_stages=2, pipeline_interleave=2, sequence_parallel=2)),
        ("tied", dict(ranks=8, zero=3, pipeline_stages=2, zero_hpz_partition_size=2)),
        ("tied_lora", dict(ranks=4, zero=3, sequence_parallel=2, zero_hpz_partition_size=2)),
        ("deep_tied", dict(ranks=4, zero=3, pipeline_stages=2, micro_batch_tokens=140, **ON_DISK)),
        ("idle_experts", dict(ranks=4, zero=3, expert_parallel=2, sequence_parallel=2, recompute=True)),
    ],
)
def test_real_processes_give_one_ranks_result(model, layout, jobs, tmp_path):
    braid("train", **jobs[model] | layout | dict(output_dir=tmp_path))
    assert_same_result(tmp_path, jobs[model]["output_dir"])
    assert ("lm_head.weight" in checkpoint_tensors(tmp_path, 3)) == model.startswith(("untied", "idle"))


def test_an_adapter_trained_under_zero_3_loads_complete_in_peft(jobs, tmp_path):
    job = jobs["tied_lora"]
    braid("train", **job | dict(output_dir=tmp_path), ranks=2, zero=3)
    base = json.loads((tmp_path / "adapter_config.json").read_text())["base_model_name_or_path"]
    model = PeftModel.from_pretrained(load_model(base), tmp_path)
    rows = json_lines(job["data"].read_text())
    counts = [sum(label != -100 for label in row["labels"][1:]) for row in rows]
    total = sum(loss * count for loss, count in zip(row_losses(model, rows), counts, strict=True))
    assert total / sum(counts) == approx(metrics(tmp_path, "eval.jsonl")[-1]["loss"], rel=1e-5)


@pytest.mark.sampled(6)
@pytest.mark.threads
@pytest.mark.parametrize(
    ("model", "layout"),
    [
        ("tied", dict(precision="bf16", zero=1, shard_size=2)),
        ("tied", dict(precision="bf16", zero=2, grad_accum_dtype="bf16")),
        ("untied_lora_and_head", dict(precision="bf16", zero=3, shard_size=2)),
        ("tied_lora", dict(precision="fp16", zero=3, recompute=True)),
        ("tied", dict(precision="bf16", zero=1, offload_optimizer="host", tiled_vocabulary=True, tiled_mlp=True)),
        ("dora_with_head", dict(precision="bf16", zero=3, quantize="nf4", **ON_DISK)),
        ("deep_tied", dict(precision="bf16", zero=3, pipeline_stages=2, sequence_parallel=2, grad_accum_dtype="bf16")),
        ("tied", dict(precision="fp16", zero=3, zero_hpz_partition_size=2, sequence_parallel=4, kernels="portable")),
        ("idle_experts", dict(precision="bf16", zero=3, expert_parallel=2, optimizer_state_dtype="int8")),
        ("dropping", dict(precision="fp16", zero=2, expert_parallel=4, sequence_parallel=2, kernels="portable")),
        ("expert_lora", dict(precision="bf16", zero=3, expert_parallel=2, quantize="nf4", **ON_DISK)),
    ],
)
def test_in_16_bits_neither_stress_nor_a_resume_changes_a_bit(model, layout, jobs, tmp_path):
    job = jobs[model] | layout | dict(micro_batch_tokens=140)
    again = job | dict(output_dir=tmp_path / "again", resume=tmp_path / "calm/checkpoints/step-000001")
    train_in_process(
        request(4, job | dict(output_dir=tmp_path / "calm")), request(4, again, stress_seed=0), env=WHOLE_CPU
    )
    assert_tensors_close(checkpoint_tensors(tmp_path / "again", 3), checkpoint_tensors(tmp_path / "calm", 3), 0)
    assert column(metrics(tmp_path / "calm"), "loss") == approx(
        column(metrics(jobs[model]["output_dir"]), "loss"), rel=0.05 if "quantize" in layout else 0.01
    )


def test_random_initialisation_does_not_depend_on_the_layout(jobs, tmp_path):
    job = jobs["tied"] | dict(init="random", zero=3)
    train_in_process(*(request(ranks, job | dict(output_dir=tmp_path / str(ranks))) for ranks in (1, 5)))
    assert_same_result(tmp_path / "5", tmp_path / "1")


RESUMED = {
    "one rank": (1, {}),
    "zero": (5, dict(zero=3)),
    "hybrid": (4, dict(zero=2, shard_size=2)),
    "pipeline": (4, dict(pipeline_stages=2, pipeline_interleave=2)),
    "sequence": (3, dict(sequence_parallel=3, zero=0)),
    "partition": (4, dict(zero_hpz_partition_size=2)),
    "disk": (2, dict(zero=3, **ON_DISK)),
}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("model", ["tied", "untied_lora_and_head"])
def test_a_checkpoint_resumes_on_any_layout(model, jobs, tmp_path):
    job, alone = jobs[model] | dict(eval_data=None), jobs[model]["output_dir"]

    def leg(layout, folder, resume=None):
        ranks, options = RESUMED[layout]
        return request(ranks, job | options | dict(output_dir=tmp_path / folder, resume=resume))

    pairs = list(itertools.product(RESUMED, repeat=2))
    train_in_process(
        *(leg(saver, saver) for saver in RESUMED),
        *(leg(reader, f"{saver}-{reader}", tmp_path / saver / "checkpoints/step-000002") for saver, reader in pairs),
    )
    for saver, reader in pairs:
        folder = tmp_path / f"{saver}-{reader}"
        assert column(metrics(folder), "loss") == approx(column(metrics(alone), "loss"), rel=1e-5)
        assert_tensors_close(exported(folder), exported(alone), 1e-4)
        if saver == reader:
            assert_tensors_close(exported(folder), exported(tmp_path / saver), 0)


@pytest.mark.sampled(6)
@pytest.mark.threads
@pytest.mark.parametrize(
    ("layout", "lanes_used", "pairs"),
    [
        (dict(zero=3), ["shards"], [("gather", "forward"), ("reduce", "backward")]),
        (dict(zero=0, offload_params="disk"), ["replicas", "fetch"], [("fetch", "forward")]),
        (
            dict(zero=0, offload_activations="disk"),
            ["replicas", "fetch", "evict"],
            [("evict", "forward"), ("fetch", "backward")],
        ),
        (dict(zero=0), ["replicas"], [("all_reduce", "backward")]),
        (dict(pipeline_stages=2, global_batch_size=4), ["stages", "tied"], [("exchange", "forward")]),
    ],
)
def test_compute_overlaps_delayed_collectives(layout, lanes_used, pairs, jobs, tmp_path):
    options = jobs["tied"] | layout | dict(output_dir=tmp_path, trace=True, max_steps=1, eval_data=None)
    # Delay compute too, or such a small unit could finish before the OS wakes the other stream's thread.
    train_in_process(request(2, options, collective_delay_ms=300, compute_delay_ms=50))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    lanes = {(event["pid"], event["args"]["name"]) for event in events if event["name"] == "thread_name"}
    assert lanes == {(rank, name) for rank in (0, 1) for name in ("compute", *lanes_used)}

    def spans(rank, verb):
        named = [event for event in events if event["pid"] == rank and event["name"].startswith(verb + " ")]
        return [(event["ts"], event["ts"] + event["dur"]) for event in named]

    for rank in (0, 1):
        for collective, compute in pairs:
            moving = spans(rank, collective)
            assert min(end - begin for begin, end in moving) >= 300_000
            hidden = [any(begin < done < end for begin, end in moving) for _, done in spans(rank, compute)]
            assert sum(hidden) >= 2, (rank, collective)


@pytest.fixture(scope="module")
def real_job(real_model, public_data, tmp_path_factory):
    """A job on the real model. Its output_dir holds the finished single-rank run."""
    job = THREE_STEPS | dict(
        model=real_model, data=public_data / "datasets" / "openai_gsm8k_chat_train.jsonl", max_samples=5,
        global_batch_size=2, learning_rate=1e-3, output_dir=tmp_path_factory.mktemp("alone"),
    )  # fmt: skip
    braid("train", **job)
    return job


@pytest.mark.slow
def test_the_real_model_gives_one_ranks_result_when_sharded(real_job, tmp_path):
    braid("train", **real_job | dict(output_dir=tmp_path), ranks=2, zero=3, recompute=True)
    assert_same_result(tmp_path, real_job["output_dir"])


@pytest.mark.slow
def test_the_real_model_differs_under_a_combined_layout_by_one_ranks_own_rounding_at_most(real_job, tmp_path):
    """Gradients that differ by over 1e-5 are compared with fp64, because a single rank has that much rounding too."""
    braid("train", **real_job | dict(output_dir=tmp_path), ranks=4, zero=2, pipeline_stages=2, sequence_parallel=2)
    rows = json_lines(braid("data", model=real_job["model"], data=real_job["data"], max_samples=2, json=True).stdout)
    exact = gradients_in_fp64(real_job["model"], rows)
    alone, divided = first_gradients(real_job["output_dir"]), first_gradients(tmp_path)
    for name, gradient in divided.items():
        if distance(gradient, alone[name]) > 1e-5:
            assert distance(gradient, exact[name]) <= distance(alone[name], exact[name]) < 2e-5, name
    assert column(metrics(tmp_path), "loss") == approx(column(metrics(real_job["output_dir"]), "loss"), rel=1e-5)
    assert_tensors_close(exported(tmp_path), exported(real_job["output_dir"]), 1e-4)
