"""No layout may change the result. A new way to lay out a step becomes an axis of `layouts`."""

import json
import random

import pytest
from peft import PeftModel
from pytest import approx

from tests.support.layouts import THREE_STEPS, assert_same_result, exported, plan_of, request, train_in_process
from tests.support.models import load_model, make_adapter, make_model, uneven_rows
from tests.support.oracle import assert_tensors_close, checkpoint_tensors, column, metrics, row_losses
from tests.support.programs import WHOLE_CPU, braid, json_lines, probe, write_rows

# Two are tied, and two have biases. An adapter starts with B non-zero.
MODELS = {
    "tied": ("llama", None),
    "untied": ("llama3", None),
    "tied_lora": ("qwen3", dict(lora_dropout=0.2, lora_alpha=10)),
    "untied_lora_and_head": ("qwen2", dict(modules_to_save=["lm_head", "post_attention_layernorm"])),
}


def layouts():
    """Every stage meets every number of ranks. The other axes are drawn."""
    draw = random.Random(4)
    for ranks in range(1, 9):
        for zero, model in enumerate(draw.sample(list(MODELS), 4)):
            divisors = [size for size in range(2, ranks + 1) if ranks % size == 0]
            options = dict(
                zero=zero,
                shard_size=draw.choice(divisors) if zero and divisors else None,
                recompute=draw.random() < 0.5,
                micro_batch_tokens=draw.choice([1, 140, 10_000]),
            )
            yield model, ranks, options


CASES = [(*layout, stressed) for layout in layouts() for stressed in (False, True)]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """For each model, options whose output_dir holds the run on one rank. Its steps have 11, 11 and 3 rows."""
    root = tmp_path_factory.mktemp("sweep")
    data = write_rows(root / "rows.jsonl", uneven_rows(25))
    found = {}
    for name, (variant, adapter) in MODELS.items():
        model = make_model(root / name, variant, num_hidden_layers=3)
        if adapter:
            make_adapter(root / f"{name}-adapter", model, **adapter)
            model = root / f"{name}-adapter"
        found[name] = THREE_STEPS | dict(
            model=model, data=data, eval_data=data, output_dir=root / f"{name}-alone", global_batch_size=11,
            learning_rate=1e-3, weight_decay=0.1, lr_scheduler_type="constant",
        )  # fmt: skip
    train_in_process(*(request(1, job) for job in found.values()))
    return found


@pytest.fixture(scope="module")
def swept(jobs, tmp_path_factory):
    """Each case's folder and error. Stress is random delays on every lane, and NaN in every released buffer."""
    folders = [tmp_path_factory.mktemp("case") for _ in CASES]
    requests = [
        request(ranks, jobs[model] | options | dict(output_dir=folder), **(dict(stress_seed=seed) if stressed else {}))
        for seed, ((model, ranks, options, stressed), folder) in enumerate(zip(CASES, folders, strict=True))
    ]
    return list(zip(folders, probe("ranks_probe", requests), strict=True))


@pytest.mark.parametrize("index", range(len(CASES)), ids=[json.dumps(case) for case in CASES])
def test_in_process_ranks_give_one_ranks_result(index, swept, jobs):
    model, ranks, options, stressed = CASES[index]
    folder, answer = swept[index]
    alone = jobs[model]["output_dir"]
    assert answer["error"] is None
    assert plan_of(folder).items() >= {(key, value) for key, value in options.items() if value is not None} | {
        ("ranks", ranks)
    }
    assert_same_result(folder, alone)
    assert metrics(folder, "eval.jsonl") == [approx(line, rel=1e-4) for line in metrics(alone, "eval.jsonl")]
    if stressed:
        assert_tensors_close(exported(folder), exported(swept[index - 1][0]), 0)


@pytest.mark.parametrize(
    ("model", "layout"),
    [
        ("untied", dict(ranks=2, zero=0)),
        ("tied", dict(ranks=3, zero=1, micro_batch_tokens=140)),
        ("untied_lora_and_head", dict(ranks=2, zero=2, recompute=True)),
        ("tied", dict(ranks=4, zero=3, shard_size=2, micro_batch_tokens=1)),
    ],
)
def test_real_processes_give_one_ranks_result(model, layout, jobs, tmp_path):
    braid("train", **jobs[model] | layout | dict(output_dir=tmp_path))
    assert_same_result(tmp_path, jobs[model]["output_dir"])
    assert ("lm_head.weight" in checkpoint_tensors(tmp_path, 3)) == (model != "tied")


def test_an_adapter_trained_under_zero_3_is_whole_in_peft(jobs, tmp_path):
    job = jobs["tied_lora"]
    braid("train", **job | dict(output_dir=tmp_path), ranks=2, zero=3)
    base = json.loads((tmp_path / "adapter_config.json").read_text())["base_model_name_or_path"]
    model = PeftModel.from_pretrained(load_model(base), tmp_path)
    rows = json_lines(job["data"].read_text())
    counts = [sum(label != -100 for label in row["labels"][1:]) for row in rows]
    total = sum(loss * count for loss, count in zip(row_losses(model, rows), counts, strict=True))
    assert total / sum(counts) == approx(metrics(tmp_path, "eval.jsonl")[-1]["loss"], rel=1e-5)


@pytest.mark.parametrize(
    ("model", "layout"),
    [
        ("tied", dict(precision="bf16", zero=1, shard_size=2)),
        ("tied", dict(precision="bf16", zero=2, grad_accum_dtype="bf16")),
        ("untied_lora_and_head", dict(precision="bf16", zero=3, shard_size=2)),
        ("tied_lora", dict(precision="fp16", zero=3, recompute=True)),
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
        column(metrics(jobs[model]["output_dir"]), "loss"), rel=0.01
    )


def test_random_weights_do_not_depend_on_who_holds_them(jobs, tmp_path):
    job = jobs["tied"] | dict(init="random", zero=3)
    train_in_process(*(request(ranks, job | dict(output_dir=tmp_path / str(ranks))) for ranks in (1, 5)))
    assert_same_result(tmp_path / "5", tmp_path / "1")


@pytest.mark.parametrize("model", ["tied", "untied_lora_and_head"])
def test_a_checkpoint_resumes_on_any_layout(model, jobs, tmp_path):
    job, alone = jobs[model], jobs[model]["output_dir"]
    legs = [(5, dict(zero=3)), (4, dict(zero=2, shard_size=2)), (3, dict(zero=0))]
    requests = [
        request(ranks, job | layout | dict(output_dir=tmp_path / str(step), resume=resume))
        for step, (ranks, layout) in enumerate(legs)
        for resume in [tmp_path / str(step - 1) / "checkpoints" / f"step-{step:06}" if step else None]
    ]
    again = job | legs[0][1] | dict(output_dir=tmp_path / "again", resume=requests[1]["options"]["resume"])
    train_in_process(*requests, request(5, again))
    assert column(metrics(tmp_path / "2"), "loss") == approx(column(metrics(alone), "loss"), rel=1e-5)
    assert_tensors_close(exported(tmp_path / "2"), exported(alone), 1e-4)
    assert_tensors_close(exported(tmp_path / "again"), exported(tmp_path / "0"), 0)


@pytest.mark.parametrize(
    ("zero", "lane", "pairs"),
    [(3, "shards", [("gather", "forward"), ("reduce", "backward")]), (0, "replicas", [("all_reduce", "backward")])],
)
def test_compute_goes_on_while_collectives_are_delayed(zero, lane, pairs, jobs, tmp_path):
    options = jobs["tied"] | dict(output_dir=tmp_path, zero=zero, trace=True, max_steps=1, eval_data=None)
    train_in_process(request(2, options, collective_delay_ms=300))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    lanes = {(event["pid"], event["args"]["name"]) for event in events if event["name"] == "thread_name"}
    assert lanes == {(rank, name) for rank in (0, 1) for name in ("compute", lane)}

    def spans(rank, verb):
        named = [event for event in events if event["pid"] == rank and event["name"].startswith(verb + " ")]
        return [(event["ts"], event["ts"] + event["dur"]) for event in named]

    for rank in (0, 1):
        for collective, compute in pairs:
            moving = spans(rank, collective)
            assert min(end - begin for begin, end in moving) >= 300_000
            hidden = [any(begin < done < end for begin, end in moving) for _, done in spans(rank, compute)]
            assert sum(hidden) >= 2, (rank, collective)


@pytest.mark.slow
def test_the_real_model_under_zero_3(real_model, public_data, tmp_path):
    data = public_data / "datasets" / "openai_gsm8k_chat_train.jsonl"
    job = THREE_STEPS | dict(model=real_model, data=data, max_samples=5, global_batch_size=2, learning_rate=1e-3)
    braid("train", **job, output_dir=tmp_path / "alone")
    braid("train", **job, output_dir=tmp_path / "sharded", ranks=2, zero=3, recompute=True)
    assert_same_result(tmp_path / "sharded", tmp_path / "alone")
