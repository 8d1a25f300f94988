"""One rank on a GPU, with a real model's head size and rows that are long enough for cuDNN."""

import json

import pytest
from peft import PeftModel
from pytest import approx
from tokenizers import Tokenizer

from bench.gpu_works import write_byte_tokenizer
from tests.support.layouts import THREE_STEPS, exported, plan_of, request, train_in_process
from tests.support.models import GPU_SIZES, TOWERS, load_model, make_adapter, make_model, uneven_rows
from tests.support.oracle import (
    assert_tensors_close,
    braid_row_losses,
    checkpoint_tensors,
    column,
    distance,
    first_gradients,
    metrics,
    reference_run,
    row_losses,
)
from tests.support.programs import braid, probe, refusal, write_rows

pytestmark = pytest.mark.gpu

ROWS = uneven_rows(12, longest=700)[::-1]


@pytest.fixture
def job(tmp_path, gpu):
    return THREE_STEPS | dict(
        model=make_model(tmp_path / "model", "qwen3", **GPU_SIZES), data=write_rows(tmp_path / "rows.jsonl", ROWS),
        output_dir=tmp_path / "out", global_batch_size=4, learning_rate=1e-3, device=gpu, threads=2,
    )  # fmt: skip


def test_every_kernel_passes_its_check(real_gpu):
    found = json.loads(braid("doctor", json=True, verbose=True).stdout)
    verdicts = {name: verdict for name, verdict in found["kernels"].items() if name.startswith("gpu")}
    assert {"gpu rms_norm", "gpu efficient_attention", "gpu adamw", "gpu quantisers"} < verdicts.keys()
    assert not {name: verdict for name, verdict in verdicts.items() if not verdict["works"]}
    assert found["io"]["nccl"]["works"]


@pytest.mark.parametrize(
    ("variant", "lora", "options", "tolerance"),
    [
        ("qwen3", False, dict(precision="fp32"), 1e-5),
        ("mistral", False, dict(precision="fp32"), 1e-5),
        ("qwen3", False, dict(precision="bf16"), 0.04),
        ("qwen2", False, dict(precision="bf16", grad_accum_dtype="bf16", micro_batch_tokens=800), 0.08),
        ("qwen3", True, dict(precision="bf16", recompute=True), 0.04),
        ("llama", False, dict(precision="fp16", full_determinism=True), 0.005),
        ("llama", True, dict(precision="fp16"), 0.005),
        ("qwen3_5_text", False, dict(precision="fp32"), 1e-4),
        ("qwen3_5", True, dict(precision="bf16"), 0.04),
        ("nemotron_h", True, dict(precision="bf16"), 0.04),
        ("lfm3", False, dict(precision="fp16"), 0.005),
    ],
)
def test_training_equals_transformers_in_fp32_but_for_rounding(variant, lora, options, tolerance, job, tmp_path):
    job["model"] = make_model(tmp_path / "base", variant, **GPU_SIZES)
    model = load_model(job["model"])
    if lora:
        make_adapter(tmp_path / "adapter", job["model"], r=8, exclude_modules=f".*({TOWERS}).*")
        job["model"] = tmp_path / "adapter"
        model = PeftModel.from_pretrained(model, job["model"], is_trainable=True)
    assert "warning" not in braid("train", **job, **options).stderr
    expected, gradients, _ = reference_run(model, ROWS, 3, 4, 1e-3)
    assert plan_of(job["output_dir"])["kernels"] == "fused"
    assert column(metrics(job["output_dir"]), "loss") == approx(column(expected, "loss"), rel=max(tolerance / 10, 1e-5))
    assert_tensors_close(first_gradients(job["output_dir"]), gradients, tolerance)


def test_a_run_moves_between_the_gpu_and_the_cpu(job, gpu, tmp_path):
    job |= dict(precision="fp32", lora_r=8, lora_dropout=0.1, init="random", max_grad_norm=0)
    devices = dict(cuda=gpu, cpu="cpu")
    for first, second in [("cuda", "cpu"), ("cpu", "cuda")]:
        resume = tmp_path / first / "checkpoints/step-000001"
        train_in_process(
            request(1, job | dict(device=devices[first], output_dir=tmp_path / first)),
            request(1, job | dict(device=devices[second], output_dir=tmp_path / f"to-{second}", resume=resume)),
        )
    for other in ("cuda", "to-cpu", "to-cuda"):
        assert_tensors_close(exported(tmp_path / other), exported(tmp_path / "cpu"), 1e-3)


def test_full_determinism_repeats_every_bit(job, tmp_path):
    job |= dict(full_determinism=True)
    train_in_process(*(request(1, job | dict(output_dir=tmp_path / name)) for name in "ab"))
    assert_tensors_close(checkpoint_tensors(tmp_path / "a", 3), checkpoint_tensors(tmp_path / "b", 3), 0)


@pytest.mark.parametrize("options", [{}, dict(lora_r=8, lora_dropout=0.1, recompute=True)])
def test_aten_never_waits_for_the_gpu_in_a_step(options, job, real_gpu, tmp_path):
    """The step's only synchronisation is on an event, which is not counted. Those of the export are counted."""
    job |= options | dict(save_steps=0, micro_batch_tokens=800)
    runs = [request(1, job | dict(max_steps=steps, output_dir=tmp_path / str(steps))) for steps in (1, 2, 5)]
    _, short, long = probe("ranks_probe", runs)
    assert short["error"] is long["error"] is None
    assert 0 < short["waits"] == long["waits"]


@pytest.mark.parametrize("lora_r", [0, 8])
def test_fp8_rounds_the_result_and_no_more(lora_r, job, tmp_path):
    if "gpu fp8_gemm" not in json.loads(braid("doctor", json=True).stdout)["kernels"]:
        assert "sm_89" in refusal("train", **job, fp8_gemm=True)
        return
    job |= dict(lora_r=lora_r)
    train_in_process(*(request(1, job | dict(fp8_gemm=on, output_dir=tmp_path / str(on))) for on in (False, True)))
    exact, rounded = (first_gradients(tmp_path / str(on)) for on in (False, True))
    errors = [distance(rounded[name], exact[name]) for name in exact if exact[name].any()]
    assert 0.02 < max(errors) < 0.3
    assert column(metrics(tmp_path / "True"), "loss") == approx(column(metrics(tmp_path / "False"), "loss"), rel=0.01)
    assert "needs precision bf16" in refusal("train", **job, fp8_gemm=True, precision="fp16")


def test_evaluation_and_generation(job, gpu):
    expected = row_losses(load_model(job["model"]), ROWS)
    assert braid_row_losses(job["model"], job["data"], device=gpu) == approx(expected, rel=0.01)

    write_byte_tokenizer(job["model"])
    text = "Round the rugged rock the ragged rascal ran."
    ids = Tokenizer.from_file(str(job["model"] / "tokenizer.json")).encode(text).ids
    data = write_rows(job["data"], [dict(input_ids=ids, labels=ids)])
    braid("train", **job | dict(data=data, max_steps=60, save_steps=0, learning_rate=3e-3))
    for precision in ("auto", "fp32"):
        options = dict(prompt=text[:5], raw_prompt=True, max_tokens=len(text) - 5, precision=precision)
        assert braid("generate", model=job["output_dir"], device=gpu, **options).stdout.strip() == text[5:].strip()


def test_too_large_a_job_is_refused_before_it_loads(job):
    huge = dict(hidden_size=1 << 20, vocab_size=1 << 20)
    said = refusal("train", **job, init="random", model_overrides=huge, lora_r=1)
    assert "the job does not fit" in said and "frame #" not in said
