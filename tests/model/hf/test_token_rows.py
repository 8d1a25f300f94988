"""Adapters that change embedding rows: trainable tokens, resized embeddings, and untrained chat tokens."""

import json

import pytest
import torch
from peft import AutoPeftModelForCausalLM, LoraConfig, PeftModel, get_peft_model
from pytest import approx
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer

from tests.model.hf.test_adapters import assert_merges_to, edit_tensors
from tests.model.hf.test_base import leave_unfinished
from tests.support.models import VOCABULARY, load_model, make_adapter, make_model, make_text_model
from tests.support.oracle import braid_row_losses, checkpoint_folder, column, metrics, reference_run, row_losses
from tests.support.programs import braid, refusal, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# The ids are unsorted, include adjacent ids and the padding token, and span more than one vocabulary tile.
IDS = [9, 4, 5, 6, 55, 56, 200]
TIED, UNTIED = "llama", "llama3"


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "variant, indices",
    [
        (TIED, IDS),
        (TIED, dict(embed_tokens=IDS, lm_head=IDS)),
        (TIED, dict(embed_tokens=IDS, lm_head=[7])),
        (TIED, dict(lm_head=IDS)),
        (UNTIED, IDS),
        (UNTIED, dict(embed_tokens=[7], lm_head=IDS)),
    ],
)
def test_pefts_trainable_tokens_load_and_merge(variant, indices, rows, data, tmp_path):
    adapter = tmp_path / "adapter"
    theirs = make_adapter(adapter, make_model(tmp_path / "base", variant), trainable_token_indices=indices)
    assert braid_row_losses(adapter, data) == approx(row_losses(theirs, rows), rel=1e-5)
    assert_merges_to(theirs, adapter, rows)


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    "variant, options",
    [
        (TIED, {}),
        (TIED, dict(ranks=2, pipeline_stages=2)),
        (TIED, dict(ranks=2, zero=3, tiled_vocabulary=True)),
        (UNTIED, dict(kernels="portable", micro_batch_tokens=1)),
        (UNTIED, dict(ranks=2, sequence_parallel=2, recompute=True)),
    ],
)
def test_trainable_tokens_train_as_in_peft(variant, options, job, rows, data, tmp_path):
    adapter, out = tmp_path / "adapter", job["output_dir"]
    base = make_model(tmp_path / "base", variant)
    indices = IDS if variant == TIED else dict(embed_tokens=IDS, lm_head=IDS[::-1])
    theirs = make_adapter(adapter, base, trainable_token_indices=indices)
    lines, _, _ = reference_run(theirs, rows, steps=3, batch_size=4, rate=0.01)
    job |= dict(model=adapter, learning_rate=0.01, lr_scheduler_type="linear", warmup_steps=0, shuffle=False)
    braid("train", **job, max_steps=3, **options)
    for key in ("loss", "grad_norm"):
        assert column(metrics(out), key) == approx(column(lines, key), rel=1e-4)
    exported = PeftModel.from_pretrained(load_model(base), out)
    assert row_losses(exported, rows) == approx(row_losses(theirs, rows), rel=1e-4)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("variant", [TIED, UNTIED])
@pytest.mark.parametrize(
    "fields",
    [dict(), dict(modules_to_save=["embed_tokens", "lm_head"]), dict(trainable_token_indices=[VOCABULARY + 1])],
    ids=["frozen", "saved", "tokens"],
)
def test_a_resized_embedding_loads_merges_and_exports(variant, fields, rows, tmp_path):
    base, adapter = make_model(tmp_path / "base", variant), tmp_path / "adapter"

    def resized():
        model = load_model(base)
        model.resize_token_embeddings(VOCABULARY + 3, mean_resizing=False)
        return model

    theirs = get_peft_model(resized(), LoraConfig(r=2, target_modules=["q_proj"], task_type="CAUSAL_LM", **fields))
    with torch.no_grad():
        for parameter in theirs.parameters():
            if parameter.requires_grad:
                parameter.add_(0.1 * torch.randn_like(parameter))
    theirs.save_pretrained(adapter)
    ids = [3, VOCABULARY + 1, 8, VOCABULARY + 2, VOCABULARY, 20]
    rows = [rows[2], dict(input_ids=ids, labels=ids)]
    data, expected = write_rows(tmp_path / "rows.jsonl", rows), approx(row_losses(theirs, rows), rel=1e-5)
    assert braid_row_losses(adapter, data) == expected
    assert assert_merges_to(theirs, adapter, rows)["vocab_size"] == VOCABULARY + 3
    braid("export", model=adapter, output_dir=tmp_path / "again")
    assert braid_row_losses(tmp_path / "again", data) == expected
    assert row_losses(PeftModel.from_pretrained(resized(), tmp_path / "again"), rows) == expected


@pytest.mark.parametrize("variant", [TIED, UNTIED])
@pytest.mark.parametrize("keeps_plain_key", [False, True])
def test_keys_of_pefts_wrapper_for_saved_modules_load(variant, keeps_plain_key, rows, data, tmp_path):
    base, adapter = make_model(tmp_path / "base", variant), tmp_path / "adapter"
    theirs = make_adapter(adapter, base, modules_to_save=["lm_head"])
    head = "base_model.model.lm_head."

    def wrap(tensors):
        trained = tensors[head + "weight"] if keeps_plain_key else tensors.pop(head + "weight")
        original = load_model(base).lm_head.weight.detach()
        return tensors | {head + "modules_to_save.weight": trained.clone(), head + "original_module.weight": original}

    edit_tensors(adapter, wrap)
    assert braid_row_losses(adapter, data) == approx(row_losses(theirs, rows), rel=1e-5)


def test_a_trainable_token_beyond_the_vocabulary_is_refused(tiny_model, data, tmp_path):
    make_adapter(tmp_path / "adapter", tiny_model, trainable_token_indices=[1])
    config = tmp_path / "adapter" / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | dict(trainable_token_indices=[VOCABULARY])))
    assert f"has the id {VOCABULARY}" in refusal("eval", model=tmp_path / "adapter", data=data)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("variant", [TIED, UNTIED])
def test_lora_teaches_a_base_with_untrained_chat_tokens_to_stop(variant, job, tmp_path):
    base, out = make_text_model(tmp_path / "base", variant), job["output_dir"]
    tokenizer = AutoTokenizer.from_pretrained(base)
    start, end = tokenizer.convert_tokens_to_ids(["<|im_start|>", "<|im_end|>"])
    weights = load_file(base / "model.safetensors")
    for name in weights.keys() & {"model.embed_tokens.weight", "lm_head.weight"}:
        weights[name][[start, end]] = 0
    save_file(weights, base / "model.safetensors")
    chat = [dict(role="user", content="Hello"), dict(role="assistant", content="Yes")]
    data = write_rows(tmp_path / "chats.jsonl", [dict(messages=chat)])
    job |= dict(model=base, data=data, global_batch_size=1, lora_r=4, learning_rate=0.01, max_steps=30, save_steps=29)
    braid("train", **job)

    assert braid("generate", model=out, prompt="Hello", temperature=0, max_tokens=12).stdout.strip() == "Yes"
    prompt = tokenizer.apply_chat_template(chat[:1], add_generation_prompt=True, return_tensors="pt", return_dict=True)
    theirs = AutoPeftModelForCausalLM.from_pretrained(out)
    answer = theirs.generate(**prompt, max_new_tokens=12, eos_token_id=end)[0, prompt["input_ids"].shape[1] :]
    assert tokenizer.decode(answer) == "Yes<|im_end|>"
    assert braid_row_losses(checkpoint_folder(out, 30), data) == braid_row_losses(out, data)

    trained = (out / "adapter_model.safetensors").read_bytes()
    leave_unfinished(out, 29)
    assert "Resuming after step 29" in braid("train", **job).stderr
    assert (out / "adapter_model.safetensors").read_bytes() == trained
