"""An export keeps the trained updates, holds only finite values, and has a single writer."""

import fcntl
import shutil
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.model.gguf.support import BF16, F16, export, read_gguf
from tests.support.models import load_model, make_adapter, make_text_model
from tests.support.oracle import snapshot
from tests.support.programs import braid, command, refusal

EMBEDDING = "model.embed_tokens.weight"
WRITERS = [["merge"], ["export"], ["export", "--format", "gguf"]]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return make_text_model(tmp_path_factory.mktemp("base"), dtype=torch.bfloat16, hidden_size=192)


@pytest.fixture
def adapter(base, tmp_path):
    make_adapter(tmp_path / "adapter", base)
    return tmp_path / "adapter"


def edit_weights(file, edit):
    save_file({name: edit(name, value.float()) for name, value in load_file(file).items()}, file)


def share_kept(exported, before, after):
    update = (after.double() - before.double()).flatten()
    return ((exported.double() - before.double()).flatten() @ update / (update @ update)).item()


def gguf_values(kind, shape, data):
    raw = torch.frombuffer(bytearray(data), dtype=torch.uint8)
    if kind in (F16, BF16):
        return raw.view(torch.float16 if kind == F16 else torch.bfloat16).view(shape)
    blocks = raw.view(-1, 34)
    return (blocks[:, :2].contiguous().view(torch.float16).float() * blocks[:, 2:].view(torch.int8)).view(shape)


@pytest.mark.parametrize(
    "form, name, size", [("hf", "bf16", 2e-5), ("gguf", "auto", 1e-5), ("gguf", "bf16", 2e-5), ("gguf", "q8_0", 1e-4)]
)
def test_an_update_of_less_than_half_a_step_survives_an_export(form, name, size, base, tmp_path):
    def exported(model, out):
        if form == "gguf":
            return gguf_values(*read_gguf(export(model, out, type=name)[0])[1]["token_embd.weight"]).float()
        braid("export", model=model, output_dir=out, type=name)
        return load_file(out / "model.safetensors")[EMBEDDING].float()

    before = load_file(base / "model.safetensors")[EMBEDDING].float()
    update = size * torch.randn(before.shape, generator=torch.Generator().manual_seed(0))
    update[:10] = 0
    tuned, still = (shutil.copytree(base, tmp_path / folder) for folder in ("tuned", "still"))
    edit_weights(tuned / "model.safetensors", lambda key, value: value + update if key == EMBEDDING else value)
    edit_weights(still / "model.safetensors", lambda _, value: value)
    ours, untouched = exported(tuned, tmp_path / "of_tuned"), exported(still, tmp_path / "of_still")
    assert share_kept(ours - untouched + before, before, before + update) == pytest.approx(1, abs=0.1)
    assert ours[:10].equal(untouched[:10])
    if name != "q8_0":
        assert untouched.equal(before.half().float() if name == "auto" else before)


def test_a_merge_into_bf16_keeps_a_small_adapter(base, adapter, tmp_path):
    edit_weights(adapter / "adapter_model.safetensors", lambda key, value: value * (1e-3 if "lora_B" in key else 1))
    for name in ("fp32", "bf16"):
        said = braid("merge", model=adapter, output_dir=tmp_path / name, save_dtype=name).stderr
    assert f"Merging the adapter {adapter} with its base, {base}, as a new model in {tmp_path / 'bf16'}." in said
    models = [load_model(folder) for folder in (tmp_path / "bf16", base, tmp_path / "fp32")]
    assert share_kept(*(torch.nn.utils.parameters_to_vector(m.parameters()) for m in models)) == pytest.approx(
        1, abs=0.1
    )
    assert models[0].lm_head.weight.equal(models[1].lm_head.weight)


@pytest.mark.parametrize("writer", WRITERS, ids=" ".join)
@pytest.mark.parametrize("bad", [torch.nan, -torch.inf])
def test_a_value_that_is_not_finite_is_not_exported(writer, bad, adapter, tmp_path):
    def spoil(key, value):
        if "layers.1.mlp.up_proj.lora_B" in key:
            value[5, 1] = bad
        return value

    edit_weights(adapter / "adapter_model.safetensors", spoil)
    said = refusal(*writer, model=adapter, output_dir=tmp_path / "out")
    assert "layers.1.mlp.up_proj" in said and "not finite" in said
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("writer", WRITERS, ids=" ".join)
def test_an_export_is_refused_while_another_command_holds_the_folder(writer, adapter, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    with (out / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "is writing to" in refusal(*writer, model=adapter, output_dir=out, overwrite_output_dir=True)
    assert list(snapshot(out)) == [out / ".lock"]


def test_of_two_merges_into_one_folder_one_wins_whole(base, adapter, tmp_path):
    adapters = [adapter, tmp_path / "other"]
    make_adapter(adapters[1], base, r=5)
    for attempt in range(3):
        out = tmp_path / f"out{attempt}"
        merges = [subprocess.Popen(command("merge", model=each, output_dir=out)) for each in adapters]
        statuses = [merge.wait() for merge in merges]
        assert sorted(statuses) == [0, 2]
        alone = tmp_path / f"alone{attempt}"
        braid("merge", model=adapters[statuses.index(0)], output_dir=alone)
        assert (out / "model.safetensors").read_bytes() == (alone / "model.safetensors").read_bytes()
        assert not (out / ".lock").exists()
