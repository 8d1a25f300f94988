"""Runs parallel layouts on in-process ranks, and defines when two runs have the same result."""

import itertools
import json
import math
import random

from pytest import approx
from safetensors.torch import load_file

from tests.support.models import make_adapter, make_model, uneven_rows
from tests.support.oracle import assert_tensors_close, checkpoint_tensors, column, first_gradients, metrics
from tests.support.programs import probe, write_rows

# For the `job` fixture's learning rate, 1e-3.
THREE_STEPS = dict(max_steps=3, shuffle=False, save_steps=1, save_total_limit=0)

# Each entry is a variant, config and adapter. An adapter starts with a non-zero B. The deep models have eight units
# (six layers, the embedding and the head), and SmolLM2's head counts.
DEEP = dict(num_hidden_layers=6, num_attention_heads=9, num_key_value_heads=3, head_dim=6, hidden_size=54)
MODELS = {
    "tied": ("llama", {}, None),
    "untied": ("llama3", {}, None),
    "tied_lora": ("qwen3", {}, dict(lora_dropout=0.2, lora_alpha=10)),
    "untied_lora_and_head": ("qwen2", {}, dict(modules_to_save=["lm_head", "post_attention_layernorm"])),
    "dora_with_head": (
        "llama3",
        {},
        dict(use_dora=True, lora_dropout=0.1, lora_alpha=16, target_modules=["v_proj", "up_proj", "lm_head"]),
    ),
    "deep_tied": ("qwen3", DEEP, None),
    "deep_late_lora": ("mistral", DEEP, dict(target_modules=r".*layers\.[35]\..*_proj", lora_alpha=20)),
}


# These train with both router losses on. Half of DeepSeek's experts get no token, so some expert ranks get none.
PENALTIES = dict(router_aux_loss_coef=0.3, router_z_loss_coef=0.02)
EXPERT_MODELS = {
    "idle_experts": ("deepseek_v3", dict(idle_experts=6), None),
    "dropping": ("qwen2_moe", dict(num_experts=12, num_experts_per_tok=3, tie_word_embeddings=True), None),
    "expert_lora": ("qwen3_moe", dict(num_experts=12), dict(lora_alpha=10)),
}
EXPERT_OPTIONS = {
    "idle_experts": PENALTIES | dict(moe_bias_update_rate=0.02),
    "dropping": PENALTIES | dict(moe_capacity_factor=0.9),
    "expert_lora": PENALTIES,
}


def divisors(number):
    return [size for size in range(2, number + 1) if number % size == 0]


def meshes():
    """Yields pipeline stages, sequence ranks, data ranks and ZeRO stage, also with a partition where one fits."""
    turn = itertools.count()
    for stages, sequence, data in itertools.product(range(1, 9), repeat=3):
        if stages * sequence * data > 8:
            continue
        every_zero = stages == sequence == 1 or stages == sequence == data == 2
        for zero in range(4) if every_zero else [next(turn) % 4]:
            yield stages, sequence, data, zero, False
        if len(divisors(sequence * data)) > 1:
            for zero in (1, 2, 3) if every_zero else [3]:
                yield stages, sequence, data, zero, True


def drawn_savings(draw, recompute):
    tiers = {
        f"offload_{what}": draw.choice(["none", "none", "host", "disk"])
        for what in ("activations", "optimizer", "params")
    }
    switches = {name: draw.random() < 0.5 for name in ("tiled_mlp", "tiled_vocabulary")}
    recomputed = dict(recompute_blocks=draw.choice([None, 1]), recompute_attention=draw.random() < 0.5)
    return tiers | switches | (recomputed if recompute else {})


def layouts():
    """Every mesh of up to 8 ranks. The other settings are random."""
    draw = random.Random(4)
    for stages, sequence, data, zero, partitioned in meshes():
        ranks, stage_ranks = stages * sequence * data, sequence * data
        model = draw.choice([name for name in MODELS if stages <= 5 or name.startswith("deep")])
        units = 8 if model.startswith("deep") else 5
        options = dict(
            zero=zero,
            shard_size=draw.choice(divisors(stage_ranks)) if zero and stage_ranks > 1 and not partitioned else None,
            zero_hpz_partition_size=draw.choice(divisors(stage_ranks)[:-1]) if partitioned else None,
            pipeline_stages=stages,
            pipeline_interleave=draw.randint(1, units // stages) if stages > 1 else 1,
            sequence_parallel=sequence,
            recompute=draw.random() < 0.5,
            micro_batch_tokens=draw.choice([1, 140, 10_000]),
            nodes=draw.choice([1, *divisors(ranks)[:2]]),
        )
        options |= drawn_savings(draw, options["recompute"])
        yield model, ranks, {name: value for name, value in options.items() if value is not None}


def expert_layouts():
    """Every mesh of up to 8 ranks, with each expert-parallel size that divides 12 experts. The rest is random."""
    draw = random.Random(5)
    models, zeros = itertools.cycle(EXPERT_MODELS), itertools.cycle(range(4))
    for stages, sequence, data in itertools.product(range(1, 5), range(1, 4), range(1, 9)):
        ranks, stage_ranks = stages * sequence * data, sequence * data
        for experts in divisors(math.gcd(stage_ranks, 12)) if ranks <= 8 else []:
            zero, recompute = next(zeros), draw.random() < 0.5
            partitioned = zero == 3 and stage_ranks % 2 == 0 and stage_ranks > 2 and draw.random() < 0.5
            options = drawn_savings(draw, recompute) | dict(
                expert_parallel=experts, zero=zero, pipeline_stages=stages, sequence_parallel=sequence,
                shard_size=draw.choice(divisors(stage_ranks)) if zero and not partitioned else None,
                zero_hpz_partition_size=2 if partitioned else None, recompute=recompute,
                micro_batch_tokens=draw.choice([1, 140, 10_000]), nodes=draw.choice([1, *divisors(ranks)[:2]]),
            )  # fmt: skip
            yield next(models), ranks, {name: value for name, value in options.items() if value is not None}
    for model in EXPERT_MODELS:
        yield model, 4, dict(expert_parallel=1, zero=3, sequence_parallel=2, micro_batch_tokens=140, nodes=2)


def make_jobs(root, sizes=None, **options):
    """Returns options per model, whose output_dir holds a single-rank run. Its steps have 11, 11 and 3 rows."""
    data = write_rows(root / "rows.jsonl", uneven_rows(25))
    found = {}
    for name, (variant, fields, adapter) in (MODELS | EXPERT_MODELS).items():
        own_sizes = {key: size for key, size in (sizes or {}).items() if key != "head_dim" or "deepseek" not in variant}
        model = make_model(root / name, variant, **dict(num_hidden_layers=3) | fields | own_sizes)
        if adapter:
            make_adapter(root / f"{name}-adapter", model, **adapter)
            model = root / f"{name}-adapter"
        found[name] = THREE_STEPS | EXPERT_OPTIONS.get(name, {}) | options | dict(
            model=model, data=data, eval_data=data, output_dir=root / f"{name}-alone", global_batch_size=11,
            learning_rate=1e-3, weight_decay=0.1, lr_scheduler_type="constant",
        )  # fmt: skip
    train_in_process(*(request(1, job) for job in found.values()))
    return found


def request(ranks, options, **faults):
    """Builds a request for ranks_probe. The `nodes` option is the number of simulated nodes."""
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
    """Compares two runs that were made with THREE_STEPS."""
    ours, theirs = metrics(folder), metrics(reference)
    assert theirs[0]["grad_norm"] > 1, "clipping must be active"
    for key in ("step", "tokens", "label_tokens"):
        assert column(ours, key) == column(theirs, key)
    assert column(ours, "loss") == approx(column(theirs, "loss"), rel=1e-5)
    assert ours[0]["grad_norm"] == approx(theirs[0]["grad_norm"], rel=1e-5)
    assert_tensors_close(first_gradients(folder), first_gradients(reference), 1e-5)
    assert_tensors_close(checkpoint_tensors(folder, 3), checkpoint_tensors(reference, 3), 1e-4)
    assert_tensors_close(exported(folder), exported(reference), 1e-4)
    if (reference / "experts.jsonl").exists():
        assert metrics(folder, "experts.jsonl") == metrics(reference, "experts.jsonl")
        for key in ("aux_loss", "z_loss", "dropped_share"):
            if key not in theirs[0]:
                continue
            assert column(ours, key) == approx(column(theirs, key), rel=1e-5)
