"""An adapter or a checkpoint stays tied to the base model that it was trained on."""

import json
import shutil

import pytest
from safetensors.torch import load_file, save_file

from tests.support.mock_hub import MockHub
from tests.support.models import edit_json, make_adapter, make_model, make_text_model
from tests.support.oracle import checkpoint_folder, metrics
from tests.support.programs import braid, refusal

NAME = "owner/base"


def change_one_weight(folder):
    weights = load_file(folder / "model.safetensors")
    weights["model.layers.1.mlp.down_proj.weight"][-1, -1] += 3
    save_file(weights, folder / "model.safetensors")


def loss_of(model, data, **options):
    return json.loads(braid("eval", model=model, data=data, json=True, **options).stdout)["loss"]


def leave_unfinished(out, step):
    """Leaves the run as if it had been killed after that step's checkpoint."""
    for path in [*out.glob("*.safetensors"), *out.glob("*config.json")]:
        path.unlink()
    shutil.rmtree(checkpoint_folder(out, step + 1))
    edit_json(out / "run.json", status="stopped")


@pytest.fixture
def base(tiny_model, job, tmp_path):
    job["model"] = shutil.copytree(tiny_model, tmp_path / "base")
    return job["model"]


@pytest.fixture
def hub(job, tmp_path):
    server = MockHub()
    job["env"] = dict(
        HF_ENDPOINT=server.url, HF_HUB_CACHE=tmp_path / "cache", HF_HUB_OFFLINE=None, no_proxy="127.0.0.1"
    )
    yield server
    server.stop()


def publish(hub, folder):
    return hub.publish(NAME, {path.name: path.read_bytes() for path in folder.iterdir()})


def test_a_replaced_folder_is_refused_unless_it_is_named(base, job, data, tmp_path):
    out = job["output_dir"]
    braid("train", **job, lora_r=2, max_steps=1)
    loss = loss_of(out, data)
    resharded = make_model(tmp_path / "resharded", shard_size="50KB")
    change_one_weight(base)
    for model in (out, checkpoint_folder(out, 1)):
        said = refusal("eval", model=model, data=data)
        assert f"{base} is not the base that {model} was trained on: its weights differ" in said
        assert "warning" not in braid("eval", model=model, data=data, base_model=resharded).stderr
        assert loss_of(model, data, base_model=base) != loss
    assert "is not the base" in refusal("merge", model=out, output_dir=tmp_path / "merged")
    assert "is not the base" in refusal("train", **job | dict(model=out, output_dir=tmp_path / "more"))


def test_an_adapter_is_not_served_over_a_changed_base(job, tmp_path):
    base = job["model"] = make_text_model(tmp_path / "base")
    braid("train", **job, lora_r=2, max_steps=1)
    change_one_weight(base)
    said = refusal("serve", model=base, adapter=f"tuned={job['output_dir']}", port=0)
    assert "its weights differ. Name the right base with --model" in said


def test_a_base_whose_config_computes_otherwise_is_refused(base, job, data):
    braid("train", **job, lora_r=2, max_steps=1)
    edit_json(base / "config.json", eos_token_id=7, use_cache=False)
    braid("eval", model=job["output_dir"], data=data)
    edit_json(base / "config.json", rms_norm_eps=0.5)
    assert "its rms_norm_eps was 1e-06 and is now 0.5" in refusal("eval", model=job["output_dir"], data=data)


def test_a_checkpoint_is_refused_with_another_tokenizer(job, data, tmp_path):
    base = job["model"] = make_text_model(tmp_path / "base")
    braid("train", **job, max_steps=1)
    shutil.copy(make_text_model(tmp_path / "other", family="qwen2") / "tokenizer.json", base)
    assert "its tokenizer.json differs" in refusal("eval", model=checkpoint_folder(job["output_dir"], 1), data=data)


def test_a_new_commit_on_the_hub_changes_nothing_that_was_trained(hub, base, job, data, tmp_path):
    out, env = job["output_dir"], job["env"]
    job |= dict(model=NAME, lora_r=2, max_steps=2, save_steps=1)
    old = publish(hub, base)
    braid("train", **job)
    loss, trained = loss_of(out, data, env=env), (out / "adapter_model.safetensors").read_bytes()
    assert json.loads((out / "adapter_config.json").read_text())["revision"] == old
    change_one_weight(base)
    new = publish(hub, base)
    assert loss_of(out, data, env=env) == loss_of(checkpoint_folder(out, 2), data, env=env) == loss

    for options in (dict(), dict(overwrite_output_dir=True), dict(model_revision=old)):
        leave_unfinished(out, 1)
        assert "model_revision was" in refusal("train", **job, model_revision=new)
        assert "Resuming after step 1" in braid("train", **job, **options).stderr
        assert (out / "adapter_model.safetensors").read_bytes() == trained


def test_a_run_that_replaces_another_takes_the_new_commit(hub, base, job):
    job |= dict(model=NAME, lora_r=2, max_steps=1)
    publish(hub, base)
    braid("train", **job)
    first_loss = metrics(job["output_dir"])[0]["loss"]
    change_one_weight(base)
    publish(hub, base)
    braid("train", **job | dict(learning_rate=0.5), overwrite_output_dir=True)
    assert metrics(job["output_dir"])[0]["loss"] != first_loss


def test_an_adapter_on_the_hub_brings_the_record_of_its_base(hub, base, job, data):
    out = job["output_dir"]
    braid("train", **job, lora_r=2, max_steps=1)
    hub.publish("owner/adapter", {path.name: path.read_bytes() for path in out.iterdir() if path.is_file()})
    change_one_weight(base)
    assert "is not the base" in refusal("eval", model="owner/adapter", data=data, env=job["env"])


def test_a_stopped_runs_folder_names_its_checkpoint(job, data):
    out = job["output_dir"]
    braid("train", **job, max_steps=2, save_steps=1)
    leave_unfinished(out, 1)
    assert f"--model {checkpoint_folder(out, 1)}" in refusal("eval", model=out, data=data)
    shutil.rmtree(out / "checkpoints")
    assert "neither its model nor a checkpoint" in refusal("eval", model=out, data=data)


def test_an_adapter_in_another_format_is_recognised(tiny_model, data, tmp_path):
    adapter = tmp_path / "adapter"
    make_adapter(adapter, tiny_model)
    (adapter / "adapter_model.safetensors").rename(adapter / "adapter_model.bin")
    assert "adapter_model.bin is a pickle" in refusal("eval", model=adapter, data=data)
    (adapter / "adapter_model.bin").rename(adapter / "adapters.safetensors")
    (adapter / "adapter_config.json").write_text(json.dumps(dict(model="mlx/base", lora_parameters=dict(rank=8))))
    assert "is an mlx-lm adapter" in refusal("eval", model=adapter, data=data)
