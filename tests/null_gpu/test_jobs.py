"""Every kind of job runs on the null GPU (a mock) without host-side faults. Numerical results are not checked."""

import json
import os
import re
import signal
from collections import Counter
from pathlib import Path

import pytest
from safetensors import safe_open

from bench.null_gpu import Log
from tests.support.processes import ending, free_port, running
from tests.support.programs import ROOT, command, json_lines, write_rows
from tests.support.server import serving
from tests.support.variants import YARN

EXPERTS = dict(model_type="qwen3_moe", num_experts=24, num_experts_per_tok=2, moe_intermediate_size=64)
HYBRIDS = dict(
    qwen3_5_text=dict(full_attention_interval=2, head_dim=256, linear_num_key_heads=2, linear_num_value_heads=4),
    granitemoehybrid=dict(num_local_experts=0, mamba_n_heads=4, layer_types=["mamba", "attention"]),
    lfm2=dict(full_attn_idxs=[1]),
    qwen4_text=dict(full_attention_interval=2, head_dim=256, linear_num_key_heads=2, linear_num_value_heads=4),
)
TUNINGS = dict(full={}, lora=dict(lora_r=8, lora_dropout=0.1), qlora=dict(lora_r=8, quantize="nf4", recompute=True))


def launches(log, kernel):
    return sum(kernel in name for name in log.of_kind("launch"))


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("tuning", TUNINGS)
def test_a_dense_step_waits_for_the_device_once(tuning, precision, job, card):
    card.run("train", **job, **TUNINGS[tuning], precision=precision)
    for step in card.worker.steps()[1:]:
        assert step.of_kind("wait") == ["cudaEventSynchronize"]
        assert launches(step, "cudnn backward") > 0 and launches(step, "adamw") > 0
        assert (launches(step, "decode_weights") > 0) == (tuning == "qlora")
    assert list(job["output_dir"].glob("*.safetensors"))


@pytest.mark.parametrize(
    ("options", "kernel"),
    [
        (dict(fp8_gemm=True), "encode_fp8_columns"),
        (dict(fp8_gemm=True, lora_r=8), "encode_fp8_rows"),
        (dict(int8_gemm="true", lora_r=8), "encode_int8_rows"),
        (dict(precision="fp32"), "fmha_cutlassB"),
        (dict(full_determinism=True), "flash_bwd"),
        (dict(lora_r=8, use_dora=True, tiled_mlp=True, tiled_vocabulary=True, optimizer_state_dtype="int8"), "adamw"),
    ],
    ids=["fp8", "fp8-lora", "int8", "fp32", "deterministic", "dora"],
)
def test_other_ways_to_compute(options, kernel, job, card):
    card.run("train", **job, **options)
    step = card.worker.steps()[-1]
    assert launches(step, kernel) > 0 and step.counts()["wait"] == 1


@pytest.mark.parametrize(
    ("overrides", "kernel"),
    [
        (dict(model_type="gemma2", attn_logit_softcapping=50.0, query_pre_attn_scalar=128), "tiled_attention_kernel"),
        (dict(model_type="gemma4_text", head_dim=256, global_head_dim=512, hidden_size_per_layer_input=0), "cutlassB"),
        (
            dict(model_type="gpt_oss", head_dim=64, num_local_experts=24, num_experts_per_tok=2, rope_parameters=YARN),
            "flash_bwd",
        ),
    ],
    ids=["softcap", "heads-of-512", "sinks"],
)
def test_no_attention_falls_to_the_portable_form(overrides, kernel, job, card):
    layers = dict(sliding_window=128, layer_types=["sliding_attention", "full_attention"])
    card.run("train", **job, model_overrides=overrides | layers, lora_r=8, card=dict(experts=24, expert_rows=2))
    step = card.worker.steps()[-1]
    # Only the portable form masks scores that it has stored.
    assert launches(step, kernel) > 0 == launches(step, "logical_or")


def launches_of_a_block(job, card, folder, model_type, **options):
    """Returns the launches that one more block adds to a step of one micro-batch, by the kernels' names."""
    write_rows(job["data"], [dict(input_ids=[3 + n] * 300) for n in range(2)])
    counts = []
    for layers in (3, 4):
        overrides = dict(model_type=model_type, num_hidden_layers=layers)
        sizes = dict(output_dir=folder / str(layers), global_batch_size=2, micro_batch_tokens=600)
        card.run("train", **job | sizes, model_overrides=overrides, **options)
        counts.append(Counter(card.worker.steps()[-1].of_kind("launch")))
    return counts[1] - counts[0]


@pytest.mark.parametrize("model_type", ["llama", "qwen2", "qwen3"])
def test_a_lora_block_takes_at_most_40_launches(model_type, job, card, tmp_path):
    block = launches_of_a_block(job, card, tmp_path, model_type, lora_r=16)
    assert 30 < block.total() <= 40, block


def test_the_gemm_adds_a_bias(job, card, tmp_path):
    adds = [
        sum(count for name, count in launches_of_a_block(job, card, tmp_path / kind, kind).items() if "_add" in name)
        for kind in ("llama", "qwen2")
    ]
    assert adds[0] == adds[1] > 0


def test_the_norms_and_the_glu_quantise_their_results_to_fp8(job, card, tmp_path):
    counts = []
    for off in ([], ["fp8_activations"]):
        block = launches_of_a_block(job, card, tmp_path / str(len(off)), "llama", fp8_gemm=True, disable_kernels=off)
        counts.append(sum(count for name, count in block.items() if "encode_fp8_rows" in name))
    assert counts[0] == counts[1] - 4


def test_the_portable_ops(job, card):
    card.run("train", **job, kernels="portable")
    step = card.worker.steps()[-1]
    assert launches(step, "gemm") > 0 == launches(step, "braid") and launches(step, "logical_or") > 0


@pytest.mark.parametrize("tuning", [{}, dict(lora_r=8)], ids=["full", "lora"])
def test_launches_in_bf16_do_not_grow_with_the_number_of_experts(tuning, job, card, tmp_path):
    counts = []
    for experts in (24, 96):
        options = dict(output_dir=tmp_path / str(experts), model_overrides=EXPERTS | dict(num_experts=experts))
        card.run("train", **job | options, **tuning, card=dict(experts=experts, expert_rows=2))
        step = card.worker.steps()[-1]
        assert launches(step, "cutlass") > 0
        counts.append(step.counts()["launch"])
    assert counts[0] == counts[1]


def test_experts_in_fp16_are_multiplied_one_by_one(job, card):
    card.run("train", **job, precision="fp16", lora_r=8, model_overrides=EXPERTS, card=dict(experts=24, expert_rows=9))
    step = card.worker.steps()[-1]
    assert launches(step, "cutlass") == 0 and launches(step, "gemm") > 24 * 2 * 2


@pytest.mark.parametrize("model_type", HYBRIDS)
def test_hybrid_models_run_on_fused_kernels_and_cuda_graphs(model_type, grpo, card):
    card.run("train", **grpo | dict(max_steps=2), model_overrides=dict(model_type=model_type, **HYBRIDS[model_type]))
    first, second = card.worker.steps()
    assert first.counts()["capture"] > 0 and second.counts()["replay"] > 0
    assert (
        launches(second, "conv_input_gradient") > 0
        and launches(second, "flash_bwd") + launches(second, "cudnn backward") > 0
    )
    assert (launches(second, "scan_gradients") > 0) == (model_type != "lfm2")
    assert launches(second, "trsm") == launches(second, "fmha") == 0


def test_a_hybrid_steps_launches_do_not_grow_with_its_rows_length(job, card, tmp_path):
    counts = []
    for length in (300, 1200):
        write_rows(job["data"], [dict(input_ids=[3 + n] * length) for n in range(2)])
        overrides = dict(model_type="qwen3_5_text", **HYBRIDS["qwen3_5_text"])
        options = dict(output_dir=tmp_path / str(length), global_batch_size=2, micro_batch_tokens=2 * length)
        card.run("train", **job | options, model_overrides=overrides)
        step = card.worker.steps()[-1]
        assert step.of_kind("wait") == ["cudaEventSynchronize"]
        counts.append(launches(step, "scan_") + launches(step, "conv_"))
    assert counts[0] == counts[1] > 0


def test_dpo(job, card):
    write_rows(job["data"], [dict(prompt=f"{n} " * 200, chosen="yes " * 80, rejected="no") for n in range(7)])
    card.run("train", **job, task="dpo", eval_data=job["data"])
    assert launches(card.worker.steps()[-1], "cudnn backward") > 0


def test_grpo_captures_its_cuda_graphs_once(grpo, card):
    card.run("train", **grpo | dict(max_steps=4), beta=0.1)
    first, *later = card.worker.steps()
    assert first.counts()["capture"] > 0
    assert all(step.counts()["replay"] >= 3 and step.counts()["capture"] == 0 for step in later[1:])


def test_a_rollout_prefills_its_prompts_together_and_downloads_no_logits(grpo, card):
    card.run("train", **grpo | dict(max_steps=2))
    config = json.loads((grpo["model"] / "config.json").read_text())
    step = card.worker.steps()[-1]
    rollout = Log(step.lines[: max(index for index, line in enumerate(step.lines) if "sample_kernel" in line) + 2])
    assert launches(rollout, "flash_fwd") == 2 * config["num_hidden_layers"], "the 32 prompts fill two passes"
    assert 0 < max(map(int, rollout.of_kind("download"))) < 2 * config["vocab_size"]


def test_one_sequence_is_decoded_straight_from_quantised_weights(job, card):
    card.run("train", **job)
    card.run(
        "generate", model=job["output_dir"], device="cuda", quantize="nf4", prompt="a", raw_prompt=True, max_tokens=3
    )
    lines = card.logs[-1].lines
    decoding = Log(lines[next(index for index, line in enumerate(lines) if line.startswith("capture")) :])
    assert launches(decoding, "few_rows") > 0 and launches(decoding, "decode_weights") == 0


def test_a_gguf_file_trains_and_generates_in_its_own_types(grpo, card, tmp_path):
    card.run("train", **grpo | dict(lora_r=None, max_steps=1, device="cpu", global_batch_size=1))
    card.run("export", model=grpo["output_dir"], format="gguf", type="q4_k_m", output_dir=tmp_path / "file")
    options = dict(model=tmp_path / "file/model.gguf", init=None, output_dir=tmp_path / "on-file", max_steps=2)
    card.run("train", **grpo | options)
    step = card.worker.steps()[-1]
    assert launches(step, "decode_ggml") > 0 and step.counts()["replay"] > 0


def test_serving_replays_graphs_and_never_compiles_for_a_request(job, card, tmp_path):
    card.run("train", **job)
    with serving(card.variables(), model=job["output_dir"], device="cuda", threads=1) as server:
        at_start = len(card.logs[0].lines)
        reply = server.complete([[5] * 600, [6] * 300, [7]], max_tokens=8)
        server.process.send_signal(signal.SIGTERM)
        said = server.process.communicate(timeout=60)[1]
    assert reply["usage"]["completion_tokens"] == 24 and "warning" not in said and not card.faults
    requests = card.logs[0].lines[at_start:]
    assert not [line for line in requests if "cudnn" in line]
    assert any("flash_fwd" in line for line in requests) and sum(line.startswith("replay") for line in requests) >= 7


@pytest.mark.parametrize("tier", ["host", "disk"])
def test_offloading(tier, job, card):
    card.run("train", **job, offload_optimizer=tier, offload_params=tier, offload_activations=tier)
    step = card.worker.steps()[-1]
    assert min(sum(map(int, step.of_kind(way))) for way in ("upload", "download")) > 10 << 20
    assert "a pageable copy" not in step.of_kind("wait")


def test_a_killed_run_resumes_from_its_snapshot(job, card):
    said = card.run("train", **job | dict(max_steps=4), snapshot_steps=1, card=dict(planted="killed")).stderr
    assert "Starting the workers again" in said and re.search("Resuming after step [12], from", said)
    assert [line["step"] for line in json_lines((job["output_dir"] / "metrics.jsonl").read_text())] == [1, 2, 3, 4]


def test_a_stopped_run_resumes_from_its_checkpoint(job, card):
    card.run("train", **job, max_runtime=0.001, status=75)
    assert "Resuming after step 1" in card.run("train", **job).stderr and len(card.worker.steps()) == 2


@pytest.mark.parametrize(
    ("layout", "calls"),
    [
        (dict(zero=3), {"all_gather", "reduce_scatter"}),
        (dict(pipeline_stages=2), {"send", "receive"}),
        (dict(sequence_parallel=2, zero=0), {"send", "receive", "all_reduce"}),
    ],
    ids=["zero3", "pipeline", "ulysses"],
)
def test_two_ranks_over_nccl(layout, calls, job, card):
    card.run("train", **job | dict(save_steps=2), **layout, card=dict(count=2))
    ranks = [log.steps()[1] for log in card.logs if log.steps()]
    assert len(ranks) == 2
    for step in ranks:
        assert calls <= {line.split()[2] for line in step.of_kind("nccl")}
        assert launches(step, "cudnn backward") > 0 and step.counts()["wait"] == 1


def test_ranks_with_no_local_rank_take_a_gpu_each_and_idle_gpus_are_named(job, card):
    variables = card.variables(count=8) | dict(WORLD_SIZE=2, MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port())
    with (
        running(command("train", **job), variables | dict(RANK=0)) as first,
        running(command("train", **job), variables | dict(RANK=1)) as second,
    ):
        (status, said), (other_status, _) = ending(first), ending(second)
    assert status == other_status == 0 and "this node has 8 GPUs, and only 2 of them will be used" in said
    assert sorted(log.of_kind("device")[-1] for log in card.logs if log.steps()) == ["0", "1"]


def test_one_task_a_node_under_srun_says_how_to_use_the_other_gpus(job, card):
    srun = dict(SLURM_STEP_NUM_TASKS=2, SLURM_STEP_TASKS_PER_NODE="1(x2)", SLURM_JOB_NODELIST="127.0.0.1")
    variables = card.variables(count=8) | srun | dict(SLURM_LOCALID=0, MASTER_PORT=free_port())
    with (
        running(command("train", **job), variables | dict(SLURM_PROCID=0, SLURM_NODEID=0)) as first,
        running(command("train", **job), variables | dict(SLURM_PROCID=1, SLURM_NODEID=1)) as second,
    ):
        assert "give srun --ntasks-per-node 8" in ending(first)[1] and ending(second)[0] == 0


def test_the_trace_has_times_from_every_stream(job, card):
    card.run("train", **job, zero=3, offload_optimizer="host", trace=True, card=dict(count=2))
    events = json.loads((job["output_dir"] / "trace.json").read_text())["traceEvents"]
    assert {"compute", "shards", "evict"} <= {event.get("cat") for event in events}


def test_smollm2_goes_through_real_chats_from_loading_to_export(real_model, card, tmp_path):
    public = Path(os.environ.get("BRAID_TEST_DATA", "")) / "datasets/openai_gsm8k_chat_train.jsonl"
    chats = public if public.exists() else ROOT / "examples/captain.jsonl"
    out = tmp_path / "out"
    said = card.run("train", model=real_model, data=chats, output_dir=out, device="cuda", val_split=0.1).stderr
    assert "Wrote the model" in said and "warning" not in said
    plan = json.loads((out / "run.json").read_text())["plan"]
    assert (plan["device"], plan["kernels"], plan["precision"]) == ("cuda:0", "fused", "bf16")
    with safe_open(out / "model.safetensors", "np") as ours, safe_open(real_model / "model.safetensors", "np") as base:
        assert ours.keys() == base.keys()
    assert card.run("generate", model=out, device="cuda", prompt="Hello", max_tokens=4).returncode == 0
