"""What "the same result" means, and runs on in-process ranks."""

import json

from pytest import approx
from safetensors.torch import load_file

from tests.support.oracle import assert_tensors_close, checkpoint_tensors, column, first_gradients, metrics
from tests.support.programs import probe

# With the `job` fixture's rate, 1e-3.
THREE_STEPS = dict(max_steps=3, shuffle=False, save_steps=1, save_total_limit=0)

# Variant, config and adapter. An adapter starts with B non-zero. The deep ones have eight units, and SmolLM2's heads.
DEEP = dict(num_hidden_layers=6, num_attention_heads=9, num_key_value_heads=3, head_dim=6, hidden_size=54)
MODELS = {
    "tied": ("llama", {}, None),
    "untied": ("llama3", {}, None),
    "tied_lora": ("qwen3", {}, dict(lora_dropout=0.2, lora_alpha=10)),
    "untied_lora_and_head": ("qwen2", {}, dict(modules_to_save=["lm_head", "post_attention_layernorm"])),
    "deep_tied": ("qwen3", DEEP, None),
    "deep_late_lora": ("mistral", DEEP, dict(target_modules=r".*layers\.[35]\..*_proj", lora_alpha=30)),
}


def request(ranks, options, **faults):
    """For ranks_probe. `nodes` among the options is how many the ranks pretend to be on."""
    options = dict(options)
    faults["nodes"] = options.pop("nodes", 1)
    given = {name: value for name, value in (dict(threads=1) | options).items() if value is not None}
    return json.loads(json.dumps(dict(ranks=ranks, options=given, **faults), default=str))


def train_in_process(*requests, env=None):
    assert [answer["error"] for answer in probe("ranks_probe", requests, env=env)] == [None] * len(requests)


def exported(folder):
    return load_file(next(folder.glob("*.safetensors")))


def plan_of(folder):
    return json.loads((folder / "run.json").read_text())["plan"]


def assert_same_result(folder, reference):
    """Of two runs with THREE_STEPS."""
    ours, theirs = metrics(folder), metrics(reference)
    assert theirs[0]["grad_norm"] > 1, "clipping must be active"
    for key in ("step", "tokens", "label_tokens"):
        assert column(ours, key) == column(theirs, key)
    assert column(ours, "loss") == approx(column(theirs, "loss"), rel=1e-5)
    assert ours[0]["grad_norm"] == approx(theirs[0]["grad_norm"], rel=1e-5)
    assert_tensors_close(first_gradients(folder), first_gradients(reference), 1e-5)
    assert_tensors_close(checkpoint_tensors(folder, 3), checkpoint_tensors(reference, 3), 1e-4)
    assert_tensors_close(exported(folder), exported(reference), 1e-4)
