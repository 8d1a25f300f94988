"""eval, generate, merge and export accept a checkpoint as the model."""

import json
import shutil

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file

from tests.support.layouts import exported
from tests.support.models import edit_json, load_model, make_adapter, make_model
from tests.support.oracle import checkpoint_folder, checkpoint_tensors, metrics
from tests.support.programs import WHOLE_CPU, braid, refusal, write_rows
from tests.support.saves import flip_a_bit


def files_of(folder):
    # Skip .braid-files.json, which differs because it also lists a run's logs.
    files = [path for path in folder.iterdir() if path.is_file() and path.name != ".braid-files.json"]
    return {path.name: path.read_bytes() for path in files}


def loss_of(model, data, **options):
    return json.loads(braid("eval", model=model, data=data, json=True, **options).stdout)["loss"]


@pytest.mark.sampled(6)
@pytest.mark.parametrize(
    "options",
    [
        dict(ranks=3, zero=3),
        dict(init="random", seed=7, model_overrides=dict(num_hidden_layers=1, tie_word_embeddings=False)),
        dict(precision="bf16"),
        dict(lora_r=2, modules_to_save="embed_tokens", ranks=2, pipeline_stages=2),
        dict(lora_r=2, use_dora=True, quantize="nf4", save_dtype="bf16"),
        dict(lora_r=2, init="random", seed=7),
        "continued adapter",
    ],
)
@pytest.mark.filterwarnings("ignore:Model has `tie_word_embeddings=True`")
def test_a_checkpoint_evaluates_and_exports_as_its_run_did(options, job, tmp_path):
    out = job["output_dir"]
    if options == "continued adapter":
        make_adapter(tmp_path / "adapter", job["model"], modules_to_save=["lm_head"])
        options = dict(model=tmp_path / "adapter")
    job |= options | dict(max_steps=2, save_steps=1, eval_steps=1, eval_data=job["data"])
    braid("train", **job, env=WHOLE_CPU if "precision" in options else None)
    loss = loss_of(checkpoint_folder(out, 1), job["data"], precision=options.get("precision"))
    assert loss == pytest.approx(metrics(out, "eval.jsonl")[0]["loss"], rel=1e-2 if "precision" in options else 1e-5)

    braid("export", model=checkpoint_folder(out, 2), format="hf", output_dir=tmp_path / "exported")
    own = {".lock", "run.json", "metrics.jsonl", "eval.jsonl", "report.html", next(out.glob("events.*")).name}
    assert files_of(tmp_path / "exported") == {name: data for name, data in files_of(out).items() if name not in own}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("lora_r", [0, 2])
def test_transformers_and_peft_load_an_export_of_a_step_in_the_middle(lora_r, job, tmp_path):
    braid("train", **job, lora_r=lora_r, save_steps=4)
    checkpoint = checkpoint_folder(job["output_dir"], 8)
    braid("export", model=checkpoint, output_dir=tmp_path / "exported")
    braid("export", model=checkpoint, output_dir=tmp_path / "narrow", type="bf16")
    assert {tensor.dtype for tensor in exported(tmp_path / "narrow").values()} == {torch.bfloat16}
    if lora_r:
        model = PeftModel.from_pretrained(load_model(job["model"]), tmp_path / "exported").get_base_model()
        braid("merge", model=checkpoint, output_dir=tmp_path / "merged")
        assert loss_of(tmp_path / "merged", job["data"]) == pytest.approx(loss_of(checkpoint, job["data"]), rel=1e-5)
    else:
        model = load_model(tmp_path / "exported")
    loaded = {name.replace(".default", ""): value for name, value in model.state_dict().items()}
    for name, value in checkpoint_tensors(job["output_dir"], 8).items():
        assert torch.equal(loaded[name], value)


def test_a_checkpoint_generates_with_its_runs_tokenizer_and_template(chat_model, job, tmp_path):
    (tmp_path / "own.jinja").write_text(
        "{% for m in messages %}{{ m.role + ':\\n' + m.content }}<|endoftext|>{% endfor %}"
        "{% if add_generation_prompt %}{{ 'assistant:\\n' }}{% endif %}"
    )
    chat = {"messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Ahoy there"}]}
    job |= dict(model=chat_model, data=write_rows(tmp_path / "chat.jsonl", [chat]), learning_rate=3e-2, max_steps=40)
    braid("train", **job, chat_template=tmp_path / "own.jinja")
    checkpoint = checkpoint_folder(job["output_dir"], 40)
    assert braid("generate", model=checkpoint, prompt="Hello").stdout == "Ahoy there\n"
    rows = [braid("data", model=model, data=job["data"], json=True).stdout for model in (checkpoint, job["output_dir"])]
    assert rows[0] == rows[1]


def test_export_also_takes_a_model_or_an_adapter(tmp_path):
    make_model(tmp_path / "model", "qwen2", dtype=torch.bfloat16, shard_size="50KB")
    make_adapter(tmp_path / "adapter", tmp_path / "model")
    for name in ("model", "adapter"):
        braid("export", model=tmp_path / name, output_dir=tmp_path / f"{name}-again")
        theirs = {
            key: value for file in (tmp_path / name).glob("*.safetensors") for key, value in load_file(file).items()
        }
        torch.testing.assert_close(exported(tmp_path / f"{name}-again"), theirs, rtol=0, atol=0)


def test_what_is_refused(job, tmp_path):
    job["model"] = shutil.copytree(job["model"], tmp_path / "model")
    braid("train", **job, max_steps=1)
    checkpoint = checkpoint_folder(job["output_dir"], 1)
    reading = dict(model=checkpoint, data=job["data"])
    assert "name it in --resume" in refusal("train", **job | reading | dict(output_dir=tmp_path / "new"))
    assert "is not an adapter" in refusal("merge", model=checkpoint, output_dir=tmp_path / "new")
    assert "holds a training run" in refusal("export", model=checkpoint, output_dir=job["output_dir"])
    assert "is the model being read" in refusal("export", model=checkpoint, output_dir=checkpoint)
    assert "must be hf" in refusal("export", model=checkpoint, output_dir=tmp_path / "new", format="onnx")

    loss = loss_of(**reading)
    moved = job["model"].rename(tmp_path / "moved")
    (moved / "model.safetensors").unlink()
    edit_json(moved / "config.json", rms_norm_eps=0.5)
    assert "--base-model names another" in refusal("eval", **reading)
    assert loss_of(**reading, base_model=moved) == loss
    for file in ("rank-00000.safetensors", "manifest.json"):
        flip_a_bit(checkpoint / file)
        assert f"is damaged: {file} does not match" in refusal("eval", **reading, base_model=moved)
