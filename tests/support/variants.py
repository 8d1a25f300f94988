"""The tiny configs that each architecture is tested with.

Every architecture in src/model/architectures has a variant. One that is not listed here gets its config class's
defaults at a tiny size. List a variant to turn on features that those defaults leave off.
"""

import re

from transformers import AutoConfig

from tests.support.programs import ROOT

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
GLM = dict(
    n_routed_experts=6, num_experts_per_tok=2, moe_intermediate_size=16, routed_scaling_factor=1.8, pad_token_id=5,
    eos_token_id=2,
)  # fmt: skip
MIXTURES = {
    "glm4_moe": ("glm4_moe", GLM | dict(head_dim=16, attention_bias=True, use_qk_norm=True)),
    "glm4_moe_lite": (
        "glm4_moe_lite",
        GLM
        | dict(
            num_key_value_heads=6,
            q_lora_rank=22,
            kv_lora_rank=18,
            qk_nope_head_dim=10,
            qk_rope_head_dim=6,
            v_head_dim=16,
        ),
    ),
    "qwen2_moe": (
        "qwen2_moe",
        EXPERTS
        | dict(num_experts_per_tok=1, shared_expert_intermediate_size=29, use_sliding_window=True, sliding_window=20),
    ),
    "qwen3_moe": (
        "qwen3_moe",
        EXPERTS | dict(num_experts_per_tok=3, norm_topk_prob=True, mlp_only_layers=[1], head_dim=24),
    ),
    "qwen3_vl_moe": ("qwen3_vl_moe", EXPERTS | dict(num_experts_per_tok=3, head_dim=24, tie_word_embeddings=False)),
    "mixtral": ("mixtral", dict(num_local_experts=4, sliding_window=9, router_aux_loss_coef=0.0)),
    "deepseek_v3": ("deepseek_v3", DEEPSEEK | dict(attention_bias=True)),
    "deepseek_lite": (
        "deepseek_v3",
        DEEPSEEK
        | dict(q_lora_rank=None, v_head_dim=21, rope_interleave=False, norm_topk_prob=False, first_k_dense_replace=0),
    ),
}
TOKEN_IDS = dict(pad_token_id=5, bos_token_id=1, eos_token_id=2)
GEMMA = TOKEN_IDS | dict(head_dim=12, query_pre_attn_scalar=20, sliding_window=9)
GEMMA3_ROPE = {
    "full_attention": {"rope_type": "linear", "rope_theta": 900.0, "factor": 2.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
}
GEMMA3 = GEMMA | dict(sliding_window_pattern=2, rope_parameters=GEMMA3_ROPE)
# The published models' YaRN, from a shorter original context.
OLMO3_YARN = dict(
    rope_type="yarn", factor=8.0, original_max_position_embeddings=32, attention_factor=1.2079441541679836,
    beta_fast=32, beta_slow=1,
)  # fmt: skip


def olmo3_rope(full_theta=5e5, **scaling):
    return {
        "full_attention": OLMO3_YARN | scaling | {"rope_theta": full_theta},
        "sliding_attention": {"rope_type": "default", "rope_theta": 5e5},
    }


def olmo3(sizes):
    """Every second layer is a full one, since the default of every fourth would leave a tiny model with none."""
    kinds = [["sliding_attention", "full_attention"][layer % 2] for layer in range(sizes["num_hidden_layers"])]
    return TOKEN_IDS | dict(sliding_window=9, layer_types=kinds, rope_parameters=olmo3_rope(), attention_bias=True)


def phi4_mini(sizes):
    """RoPE leaves out each head's last pair, and the tests' sequences fall on both sides of LongRoPE's 64 tokens."""
    head_size = sizes["hidden_size"] // sizes["num_attention_heads"]
    pairs = range(head_size // 2 - 1)
    rope = dict(
        rope_type="longrope", rope_theta=300.0, partial_rotary_factor=(head_size - 1.5) / head_size,
        short_factor=[1 + pair / 10 for pair in pairs], long_factor=[1.5 + pair for pair in pairs],
    )  # fmt: skip
    return TOKEN_IDS | dict(rope_parameters=rope, original_max_position_embeddings=64, tie_word_embeddings=True)


def gemma4(shares=False, **fields):
    """Sliding and full layers alternate. With `shares`, the later half use the keys and values of earlier ones."""

    def own_fields(sizes):
        layers = sizes["num_hidden_layers"]
        kinds = [["sliding_attention", "full_attention"][layer % 2] for layer in range(layers - 1)]
        found = TOKEN_IDS | dict(
            head_dim=8, global_head_dim=16, sliding_window=9, layer_types=[*kinds, "full_attention"]
        )
        if shares:
            found["num_kv_shared_layers"] = layers // 2
            found["layer_types"] = found["layer_types"] if layers > 2 else ["full_attention"] * 2
        if fields.get("hidden_size_per_layer_input"):
            found["vocab_size_per_layer_input"] = sizes["vocab_size"]
        return found | fields

    return own_fields


KEYS_AS_VALUES = dict(attention_k_eq_v=True, num_global_key_value_heads=1)
# With fewer per-layer inputs, all of a token's gates may be shut, and the norm after them then magnifies rounding.
GEMMA4 = {
    "gemma4": (
        "gemma4",
        gemma4(shares=True, hidden_size_per_layer_input=18, use_double_wide_mlp=True, final_logit_softcapping=3.0),
    ),
    "gemma4_text": ("gemma4_text", gemma4(hidden_size_per_layer_input=22, tie_word_embeddings=False)),
    "gemma4_moe": (
        "gemma4_text",
        gemma4(
            **KEYS_AS_VALUES,
            hidden_size_per_layer_input=0,
            enable_moe_block=True,
            num_experts=6,
            top_k_experts=2,
            moe_intermediate_size=16,
        ),
    ),
    "gemma4_unified": ("gemma4_unified", gemma4(**KEYS_AS_VALUES)),
    "gemma4_unified_text": ("gemma4_unified_text", gemma4(attention_bias=True)),
}
# The limit is low enough to clamp a good part of the activations.
GPT_OSS = TOKEN_IDS | dict(
    head_dim=12, num_local_experts=6, num_experts_per_tok=2, sliding_window=9, swiglu_limit=1.0,
    rope_parameters=YARN | dict(truncate=False, beta_fast=32.0, beta_slow=1.0),
)  # fmt: skip
MINISTRAL3 = TOKEN_IDS | dict(
    head_dim=12, rope_parameters=YARN | dict(mscale=1.0, mscale_all_dim=1.0, llama_4_scaling_beta=0.3)
    | dict(original_max_position_embeddings=16, factor=16.0),
)  # fmt: skip

# One layer in two is recurrent. Three value heads share each key head, so sequence-parallel ranks split those groups.
DELTA = dict(
    full_attention_interval=2, head_dim=16, linear_num_key_heads=2, linear_num_value_heads=6, linear_key_head_dim=10,
    linear_value_head_dim=14,
)  # fmt: skip
DELTA_EXPERTS = DELTA | EXPERTS | dict(num_experts_per_tok=2, shared_expert_intermediate_size=29)
GRANITE = dict(
    num_local_experts=0, shared_intermediate_size=64, mamba_n_heads=6, mamba_d_state=10, embedding_multiplier=3.0,
    attention_multiplier=0.2, residual_multiplier=0.6, logits_scaling=1.5,
)  # fmt: skip

STREAMS = DELTA | dict(hc_count=3, hc_lowrank=11, indexer_n_heads=2, indexer_head_dim=16, indexer_budget=512)
QUARTER_ROTATED = dict(rope_type="default", rope_theta=1e4, partial_rotary_factor=0.25)
NEMOTRON = dict(head_dim=12, mamba_num_heads=6, mamba_head_dim=14, ssm_state_size=12, n_groups=2)
NEMOTRON_EXPERTS = NEMOTRON | dict(
    n_routed_experts=12, n_group=4, topk_group=2, num_experts_per_tok=3, moe_intermediate_size=16,
    moe_shared_expert_intermediate_size=29, routed_scaling_factor=2.5,
)  # fmt: skip


def nemotron(pattern, **fields):
    """A block of this model is half of another's, so it gets two letters of the pattern for each layer."""
    return lambda sizes: fields | dict(hybrid_override_pattern=(pattern * 8)[: 2 * sizes["num_hidden_layers"]])


def alternating(*kinds, **fields):
    """Returns a variant's fields, with layer_types that take the kinds in turn."""
    return lambda sizes: fields | dict(layer_types=[kinds[i % len(kinds)] for i in range(sizes["num_hidden_layers"])])


HYBRIDS = {
    "qwen3_5": ("qwen3_5", DELTA),
    "qwen3_5_text": (
        "qwen3_5_text",
        DELTA | dict(linear_num_value_heads=2, attention_bias=True, tie_word_embeddings=True),
    ),
    "qwen3_5_moe": ("qwen3_5_moe", DELTA_EXPERTS),
    "qwen3_5_moe_text": ("qwen3_5_moe_text", DELTA_EXPERTS | dict(linear_conv_kernel_dim=2)),
    # One head's first output is nearly zero here. With the default epsilon, its norm would magnify fp32 rounding.
    "qwen3_next": ("qwen3_next", DELTA_EXPERTS | dict(mlp_only_layers=[1], rms_norm_eps=1e-4)),
    "qwen4": ("qwen4", STREAMS | dict(rope_parameters=QUARTER_ROTATED)),
    "qwen4_text": ("qwen4_text", STREAMS | dict(hc_count=2, output_gate_type="sigmoid", tie_word_embeddings=True)),
    "lfm2_moe": (
        "lfm2_moe",
        alternating(
            "full_attention",
            "conv",
            **TOKEN_IDS,
            num_experts=6,
            moe_intermediate_size=16,
            num_experts_per_tok=2,
            num_dense_layers=1,
            routed_scaling_factor=1.5,
        ),
    ),
    "lfm3": ("lfm3", alternating("conv", "full_attention", "sliding_attention", **TOKEN_IDS, head_dim=16)),
    "lfm3_plain": (
        "lfm3",
        alternating(
            "sliding_attention",
            "conv",
            **TOKEN_IDS,
            head_dim=16,
            sliding_window=9,
            use_sandwich_norm=False,
            use_attention_gate=False,
            attention_bias=True,
        ),
    ),
    "nemotron_h": ("nemotron_h", nemotron("M-*-", **NEMOTRON, mlp_bias=True, use_bias=True)),
    "nemotron_moe": ("nemotron_h", nemotron("ME*E", **NEMOTRON_EXPERTS)),
    "nemotron_latent": ("nemotron_h", nemotron("*EM-", **NEMOTRON_EXPERTS, moe_latent_size=22, mlp_bias=True)),
    "granite4_moe": (
        "granitemoehybrid",
        alternating(
            "linear_attention", "full_attention", **GRANITE | dict(num_local_experts=4, router_aux_loss_coef=0.0)
        ),
    ),
    "lfm2": ("lfm2", TOKEN_IDS | dict(full_attn_idxs=[1], conv_bias=True, block_multiple_of=32)),
    "granite4": (
        "granitemoehybrid",
        alternating("linear_attention", "full_attention", **GRANITE, mamba_n_groups=2, mamba_proj_bias=True),
    ),
    "granite4_rope": (
        "granitemoehybrid",
        alternating(
            "full_attention", "linear_attention", **GRANITE, position_embedding_type="rope", mamba_conv_bias=False
        ),
    ),
}
LISTED = (
    {
        "llama": ("llama", dict(tie_word_embeddings=True, pad_token_id=5)),
        "llama3": (
            "llama",
            dict(rope_parameters=LLAMA3, attention_bias=True, mlp_bias=True, head_dim=34, pad_token_id=5),
        ),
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
        "gemma2": ("gemma2", GEMMA | dict(attn_logit_softcapping=2.0, final_logit_softcapping=3.0)),
        "gemma3_text": ("gemma3_text", GEMMA3 | dict(attention_bias=True, tie_word_embeddings=False)),
        "gemma3": ("gemma3", GEMMA3),
        "phi3": ("phi3", TOKEN_IDS | dict(sliding_window=9)),
        "phi4_mini": ("phi3", phi4_mini),
        "olmo3": ("olmo3", olmo3),
        "gpt_oss": ("gpt_oss", GPT_OSS),
        "ministral3": ("ministral3", MINISTRAL3),
        "mistral3": ("mistral3", MINISTRAL3 | dict(model_type="ministral3", tie_word_embeddings=True)),
        "mistral3_small": ("mistral3", dict(model_type="mistral", head_dim=12, sliding_window=None)),
    }
    | GEMMA4
    | MIXTURES
    | HYBRIDS
)


def registered_model_types():
    sources = sorted((ROOT / "src" / "model" / "architectures").glob("*.cpp"))
    # One that is not extern is only the text model of another.
    registered = re.compile(r'(\nconst Architecture \w+{\s*)?\.model_type = "(\w+)"')
    return [name for path in sources for is_inner, name in registered.findall(path.read_text()) if not is_inner]


def default_fields(model_type):
    """Keeps the token ids within the vocabulary, and makes a sliding window short enough to matter."""

    def fields(sizes):
        defaults = AutoConfig.for_model(model_type).get_text_config()
        found = TOKEN_IDS | (dict(sliding_window=9) if getattr(defaults, "sliding_window", None) else {})
        if kinds := list(dict.fromkeys(getattr(defaults, "layer_types", None) or [])):
            found["layer_types"] = [kinds[layer % len(kinds)] for layer in range(sizes["num_hidden_layers"])]
        return found

    return fields


# Each variant is a model_type, and its fields or a function from the model's sizes to its fields.
VARIANTS = LISTED | {
    name: (name, default_fields(name)) for name in registered_model_types() if name not in dict(LISTED.values())
}
