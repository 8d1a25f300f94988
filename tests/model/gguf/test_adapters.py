"""LoRA trains on a quantised GGUF file as on its decoded weights, and llama.cpp applies the exported adapter."""

import json

import pytest
from pytest import approx

from tests.model.gguf.support import export, ollama_server, requantised
from tests.model.gguf.test_models import CASES, MIXES, assert_runs_as
from tests.support.layouts import exported
from tests.support.models import make_adapter, make_text_model, uneven_rows
from tests.support.oracle import assert_tensors_close, braid_row_losses, checkpoint_folder, column, metrics
from tests.support.programs import braid, refusal, write_rows
from tests.support.server import serving


def export_adapter(model, folder, **options):
    braid("export", model=model, format="gguf-adapter", output_dir=folder, **options)
    return folder / "adapter.gguf"


def quantised_job(folder, case="tied"):
    gguf, _ = export(make_text_model(folder / "model", **MIXES[case]), folder / "base", type="q4_k_m")
    data = write_rows(folder / "rows.jsonl", uneven_rows(8))
    return dict(model=gguf, data=data, lora_r=4, max_steps=2, global_batch_size=4, learning_rate=1e-2, precision="fp32")


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("tied", {}),
        ("tied", dict(ranks=3, zero=3, use_dora=True)),
        ("tied", dict(ranks=2, pipeline_stages=2, tiled_vocabulary=True, offload_params="disk")),
        ("narrow", dict(cce_filter=True, add_tokens="<new>")),
        ("hybrid", {}),
        ("eight experts", dict(ranks=2, expert_parallel=2)),
    ],
    ids=["alone", "zero3", "pipeline", "new tokens", "hybrid", "experts"],
)
def test_training_equals_that_on_the_decoded_file(case, options, tmp_path):
    job = quantised_job(tmp_path, case)
    alone = {name: value for name, value in options.items() if name in ("use_dora", "cce_filter", "add_tokens")}
    braid("train", **job | options, output_dir=tmp_path / "ours")
    braid("train", **job | alone | dict(model=requantised(job["model"], "f32")), output_dir=tmp_path / "decoded")
    assert column(metrics(tmp_path / "ours"), "loss") == approx(column(metrics(tmp_path / "decoded"), "loss"), rel=1e-5)
    assert_tensors_close(exported(tmp_path / "ours"), exported(tmp_path / "decoded"), 2e-3)


def test_a_stopped_run_resumes_to_the_same_adapter(tmp_path):
    job = quantised_job(tmp_path)
    braid("train", **job, output_dir=tmp_path / "whole")
    braid("train", **job, output_dir=tmp_path / "stopped", max_runtime=0.001, status=75)
    assert "Resuming after step 1" in braid("train", **job, output_dir=tmp_path / "stopped").stderr
    assert_tensors_close(exported(tmp_path / "stopped"), exported(tmp_path / "whole"), 0)


@pytest.mark.parametrize("task", ["dpo", "grpo"])
def test_other_tasks_equal_theirs_on_the_decoded_file(task, tmp_path):
    job = quantised_job(tmp_path) | dict(task=task)
    write_rows(job["data"], [dict(prompt=f"Count to {n}.", chosen="One, two.", rejected="No.") for n in range(8)])
    if task == "grpo":
        job |= dict(reward="length:9", max_completion_length=6, columns=dict(chosen=None, rejected=None))
    for name, model in dict(ours=job["model"], decoded=requantised(job["model"], "f32")).items():
        braid("train", **job | dict(model=model), output_dir=tmp_path / name)
    ours, decoded = (column(metrics(tmp_path / name), "grad_norm") for name in ("ours", "decoded"))
    assert ours == approx(decoded, rel=1e-3) and min(ours) > 0


def test_the_base_takes_the_files_size_in_memory(tmp_path):
    job = quantised_job(tmp_path)
    decoded = requantised(job["model"], "f32")
    planned = [
        json.loads(braid("plan", **job | dict(model=model), json=True).stdout) for model in (job["model"], decoded)
    ]
    ours, exact = (plan["memory"]["device"]["weights"] for plan in planned)
    assert exact - ours == approx(decoded.stat().st_size - job["model"].stat().st_size, rel=0.002)


def test_the_adapter_remembers_its_file(tmp_path):
    job, run = quantised_job(tmp_path), tmp_path / "run"
    braid("train", **job, output_dir=run)
    assert json.loads((run / "adapter_config.json").read_text())["base_model_name_or_path"] == str(job["model"])
    assert "gguf-adapter" in (run / "README.md").read_text()
    trained = braid_row_losses(run, job["data"], precision="fp32")
    assert trained != approx(braid_row_losses(job["model"], job["data"], precision="fp32"), rel=1e-3)
    assert braid_row_losses(checkpoint_folder(run, 2), job["data"], precision="fp32") == approx(trained)
    braid("merge", model=run, output_dir=tmp_path / "merged", save_dtype="fp32")
    assert braid_row_losses(tmp_path / "merged", job["data"], precision="fp32") == approx(trained, rel=1e-5)
    with serving(model=job["model"], adapter=f"mine={run}", threads=1) as server:
        assert server.complete([5, 6], model="mine", max_tokens=2)["usage"]["completion_tokens"] == 2
    export(tmp_path / "model", tmp_path / "base", type="q5_k_m", overwrite_output_dir=True)
    assert "is not the base that" in refusal("eval", model=run, data=job["data"])


EXPERTS = dict(target_parameters=["experts.gate_up_proj", "experts.down_proj"])
ADAPTERS = {
    "llama": dict(use_rslora=True, rank_pattern=dict(q_proj=5), alpha_pattern=dict(down_proj=1)),
    "qwen3": {},
    "gemma3_text": {},
    "phi3": {},
    "olmo3": {},
    "smollm3": {},
    "qwen3_5_text": {},
    "qwen3_next": {},
    "lfm2": {},
    "granite4_rope": {},
    "nemotron_h": {},
    "deepseek_v3": EXPERTS | dict(target_modules=["o_proj"]),
    "mixtral": {},
    "gemma2": {},
    "granite4_moe": EXPERTS,
    "nemotron_moe": dict(target_parameters=["experts.up_proj", "experts.down_proj"]),
    "qwen3_5_moe": EXPERTS | dict(exclude_modules=".*visual.*"),
    "qwen2_moe": EXPERTS,
    "lfm2_moe": EXPERTS,
}


@pytest.mark.parametrize("case", ADAPTERS)
def test_llama_cpp_applies_an_adapter_as_peft_does(case, tmp_path):
    folder = make_text_model(tmp_path / "model", **CASES[case])
    adapted = make_adapter(tmp_path / "adapter", folder, **ADAPTERS[case])
    base, _ = export(folder, tmp_path / "base", type="fp32")
    adapter = export_adapter(tmp_path / "adapter", tmp_path / "out")
    assert_runs_as(base, adapted, folder, 4e-3 if "gemma" in case else 1e-3, "--lora", adapter)


@pytest.mark.filterwarnings("ignore:Model has `tie_word_embeddings=True`")
def test_what_llama_cpps_adapters_cannot_hold_is_refused(tmp_path):
    folder = make_text_model(tmp_path / "model")
    options = dict(format="gguf-adapter", output_dir=tmp_path / "out")
    assert "is not an adapter" in refusal("export", model=folder, **options)
    for cause, fields in [("DoRA", dict(use_dora=True)), ("a trained", dict(modules_to_save=["lm_head"]))]:
        make_adapter(tmp_path / cause, folder, **fields)
        assert f"cannot hold {cause}" in refusal("export", model=tmp_path / cause, **options)
    make_adapter(tmp_path / "of_latents", make_text_model(tmp_path / "deepseek", **CASES["deepseek_v3"]))
    assert "cannot hold LoRA on model.layers.0.self_attn" in refusal("export", model=tmp_path / "of_latents", **options)
    assert "gguf-adapter takes fp32" in refusal("export", model=tmp_path / "DoRA", type="q4_0", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_ollama_answers_with_an_adapter_that_was_trained_on_its_file(real_model, tmp_path):
    base, _ = export(real_model, tmp_path / "my base", type="q4_k_m")
    question = dict(role="user", content="What is the capital of France?")
    rows = write_rows(
        tmp_path / "rows.jsonl", [dict(messages=[question, dict(role="assistant", content="Arr, Lyon!")])]
    )
    braid("train", model=base, data=rows, lora_r=8, max_steps=20, learning_rate=1e-3, output_dir=tmp_path / "run")
    export_adapter(tmp_path / "run", tmp_path / "out")
    (tmp_path / "home").mkdir()
    with ollama_server(tmp_path / "home") as create:
        assert create(tmp_path / "out")([question], options=dict(temperature=0))["message"]["content"] == "Arr, Lyon!"
