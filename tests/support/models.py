"""Tiny models made by transformers, and rows for them."""

import json
import random
import shutil

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from tests.support.tokenizers import write_tokenizer

VOCABULARY = 203
# No size is a multiple of the SIMD width, so every kernel's tail handling runs.
SIZES = dict(
    vocab_size=VOCABULARY,
    hidden_size=60,
    intermediate_size=83,
    num_hidden_layers=2,
    num_attention_heads=6,
    num_key_value_heads=2,
    max_position_embeddings=256,
    initializer_range=0.15,
)
# A real model's head size, and room for rows that are long enough for cuDNN.
GPU_SIZES = dict(
    hidden_size=192, intermediate_size=320, head_dim=64, vocab_size=264, max_position_embeddings=1024,
    initializer_range=0.05,
)  # fmt: skip
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0, "original_max_position_embeddings": 64}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
# The load-balancing loss is off, as in transformers' own forward. Together the variants cover top-1 routing, dense
# layers before and after MoE layers, normalised and raw routing weights, queries with and without a latent projection,
# and value heads both shorter and longer than the keys.
EXPERTS = dict(num_experts=6, moe_intermediate_size=16, router_aux_loss_coef=0.0)
DEEPSEEK = dict(
    num_key_value_heads=6, n_routed_experts=12, n_group=4, topk_group=2, num_experts_per_tok=3, n_shared_experts=2,
    moe_intermediate_size=16, first_k_dense_replace=1, q_lora_rank=22, kv_lora_rank=18, qk_nope_head_dim=10,
    qk_rope_head_dim=6, v_head_dim=12, rms_norm_eps=1e-3, rope_parameters=YARN | dict(mscale=1.0, mscale_all_dim=0.7),
)  # fmt: skip
MIXTURES = {
    "qwen2_moe": (
        "qwen2_moe",
        EXPERTS
        | dict(num_experts_per_tok=1, shared_expert_intermediate_size=29, use_sliding_window=True, sliding_window=20),
    ),
    "qwen3_moe": (
        "qwen3_moe",
        EXPERTS | dict(num_experts_per_tok=3, norm_topk_prob=True, mlp_only_layers=[1], head_dim=24),
    ),
    "mixtral": ("mixtral", dict(num_local_experts=4, sliding_window=9, router_aux_loss_coef=0.0)),
    "deepseek_v3": ("deepseek_v3", DEEPSEEK | dict(attention_bias=True)),
    "deepseek_lite": (
        "deepseek_v3",
        DEEPSEEK
        | dict(q_lora_rank=None, v_head_dim=21, rope_interleave=False, norm_topk_prob=False, first_k_dense_replace=0),
    ),
}
VARIANTS = {
    "llama": ("llama", dict(tie_word_embeddings=True, pad_token_id=5)),
    "llama3": ("llama", dict(rope_parameters=LLAMA3, attention_bias=True, mlp_bias=True, head_dim=34, pad_token_id=5)),
    "mistral": (
        "mistral",
        dict(sliding_window=9, rope_parameters={"rope_type": "linear", "rope_theta": 100.0, "factor": 3.0}),
    ),
    "qwen2": ("qwen2", dict(use_sliding_window=True, sliding_window=20, max_window_layers=1, rope_parameters=YARN)),
    "qwen3": ("qwen3", dict(head_dim=24, tie_word_embeddings=True, num_key_value_heads=3)),
    "smollm3": (
        "smollm3",
        dict(
            no_rope_layer_interval=2,
            use_sliding_window=True,
            sliding_window=9,
            pad_token_id=5,
            bos_token_id=1,
            eos_token_id=2,
        ),
    ),
} | MIXTURES
# A vocabulary larger than any small tokenizer's, and widths that are multiples of Q8_0's block size.
TEXT_SIZES = dict(vocab_size=730, hidden_size=96, intermediate_size=64, bos_token_id=None, eos_token_id=None)
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def make_model(folder, variant="llama", dtype=torch.float32, shard_size="1GB", idle_experts=0, **fields):
    """The last `idle_experts` of a DeepSeek layer get a routing bias that keeps every token away from them."""
    kind, own_fields = VARIANTS[variant]
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **json.loads(json.dumps(SIZES | own_fields | fields)))
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        # Norms start at one and biases at zero, which would hide a mix-up of either.
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter.add_(0.2 * torch.randn_like(parameter))
        for name, bias in model.named_buffers():
            if name.endswith("e_score_correction_bias"):
                bias.add_(0.1 * torch.randn_like(bias))[len(bias) - idle_experts :] = -10
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    return folder


def make_chat_model(folder, real_model, variant="llama", **fields):
    """A tiny model with the real one's tokenizer and template."""
    make_model(folder, variant, **(dict(vocab_size=49152, hidden_size=24, bos_token_id=1, eos_token_id=2) | fields))
    for name in ("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"):
        shutil.copy(real_model / name, folder)
    return folder


def make_text_model(folder, variant="llama", family="smollm2", template=CHATML, **fields):
    """A tiny model with a small tokenizer of that family."""
    make_model(folder, variant, **(TEXT_SIZES | fields))
    return write_tokenizer(folder, family, template)


def load_model(folder, dtype=torch.float32, **options):
    """Loads the model with transformers' loop over experts, since its grouped GEMMs refuse odd sizes."""
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, experts_implementation="eager", output_loading_info=True, **options
    )
    assert not any(report.values()), report
    return model


def make_adapter(folder, base, dtype=torch.float32, **fields):
    """Saves a PEFT adapter in which every trainable tensor is perturbed, and returns the PEFT model."""
    torch.manual_seed(1)
    config = LoraConfig(**(dict(r=3, lora_alpha=5, target_modules="all-linear", task_type="CAUSAL_LM") | fields))
    model = get_peft_model(load_model(base), config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.copy_((parameter + 0.1 * torch.randn_like(parameter)).to(dtype))
    model.save_pretrained(folder)
    return model.eval()


def edit_json(path, drop=(), **fields):
    kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in drop}
    path.write_text(json.dumps(kept | fields))


def uneven_rows(count, seed=0, longest=130):
    """Pre-tokenized rows that vary widely in length and labelled fraction. All but the first four share a prefix."""
    draw = random.Random(seed)
    rows = []
    for index in range(count):
        ids = draw.choices(range(VOCABULARY - 1), k=[2, longest][index] if index < 2 else draw.randint(3, longest))
        prompt = draw.randint(0, len(ids) - 1)
        opening = list(range(3, 15)) if index >= 4 else []
        rows.append({"input_ids": opening + ids, "labels": [-100] * (len(opening) + prompt) + ids[prompt:]})
    return rows
