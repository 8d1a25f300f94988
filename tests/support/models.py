"""Tiny models made by transformers, and rows for them."""

import json
import random
import shutil
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from tests.support.tokenizers import write_tokenizer
from tests.support.variants import VARIANTS

VOCABULARY = 203
TOWERS = "vision_(model|tower|embedder)|connector|multi_modal|visual|indexer|embed_vision|embed_audio|audio_tower"
ROUTER_BIASES = ("e_score_correction_bias", "expert_bias")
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
# Wide enough for the small-batch kernels, with output sizes that exercise their tail handling.
WIDE = dict(hidden_size=192, intermediate_size=128, max_position_embeddings=512)
# A vocabulary larger than any small tokenizer's, and widths that are multiples of Q8_0's block size.
TEXT_SIZES = dict(vocab_size=730, hidden_size=96, intermediate_size=64, bos_token_id=None, eos_token_id=None)
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


VISION_SIZES = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1, image_size=32)
OWN_VISION_SIZES = dict(
    gemma4=dict(num_key_value_heads=1, head_dim=8, patch_size=2, position_embedding_size=4),
    gemma4_unified=dict(patch_size=2, mm_embed_dim=8, output_proj_dims=8, mm_posemb_size=4),
    mistral3=dict(model_type="pixtral", head_dim=8, patch_size=2),
)


def make_config(variant, **fields):
    """In a model with a vision tower, the fields are those of the text model."""
    kind, own_fields = VARIANTS[variant]
    if callable(own_fields):
        own_fields = own_fields(SIZES | fields)
    text = json.loads(json.dumps(SIZES | own_fields | fields))
    if kind.startswith("qwen") and hasattr(AutoConfig.for_model(kind), "text_config"):
        vision = dict(depth=1, hidden_size=8, intermediate_size=8, num_heads=1, patch_size=2, num_position_embeddings=4)
        return AutoConfig.for_model(
            kind, text_config=text, vision_config=vision | dict(out_hidden_size=text["hidden_size"])
        )
    if hasattr(AutoConfig.for_model(kind), "text_config"):
        wrapper = dict(initializer_range=text["initializer_range"], mm_tokens_per_image=4)
        if "tie_word_embeddings" in text or kind == "mistral3":
            wrapper["tie_word_embeddings"] = text.get("tie_word_embeddings", False)
        vision = VISION_SIZES | OWN_VISION_SIZES.get(kind, {})
        return AutoConfig.for_model(kind, text_config=text, vision_config=vision, **wrapper)
    return AutoConfig.for_model(kind, **text)


def auto_class(config):
    """AutoModelForCausalLM would leave out some wrappers' vision tower, and rename their text model."""
    return AutoModelForImageTextToText if "vision_config" in config else AutoModelForCausalLM


def make_model(folder, variant="llama", dtype=torch.float32, shard_size="1GB", idle_experts=0, **fields):
    """The last `idle_experts` of a DeepSeek layer get a routing bias that keeps every token away from them."""
    torch.manual_seed(0)
    config = make_config(variant, **fields)
    model = auto_class(config.to_dict()).from_config(config)
    with torch.no_grad():
        # Norms start at one and biases at zero, which would hide a mix-up of either.
        for name, parameter in model.named_parameters():
            # transformers' initial decays are so strong that no state would outlast a chunk.
            if name.endswith("A_log"):
                parameter.copy_(torch.linspace(-5, 0, len(parameter)))
            if parameter.dim() == 1 or name.endswith("_proj_bias"):
                parameter.add_(0.2 * torch.randn_like(parameter))
            # Gemma 4 leaves its scores' scale to this norm. At 1, the softmax is so sharp that it magnifies rounding.
            if variant.startswith("gemma4") and name.endswith("k_norm.weight"):
                parameter.mul_(len(parameter) ** -0.5)
        for name, bias in model.named_buffers():
            if name.endswith(ROUTER_BIASES):
                bias.add_(0.1 * torch.randn_like(bias))[len(bias) - idle_experts :] = -10
            if name.endswith("layer_scalar"):
                bias.add_(0.2 * torch.randn_like(bias))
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
    config = json.loads(Path(folder, "config.json").read_text())
    # Only the eager attention applies a softcap.
    if config.get("attn_logit_softcapping"):
        options["attn_implementation"] = "eager"
    model, report = auto_class(config).from_pretrained(
        folder, dtype=dtype, experts_implementation="eager", output_loading_info=True, **options
    )
    assert not any(report.values()), report
    return model


def make_adapter(folder, base, dtype=torch.float32, **fields):
    """Saves a PEFT adapter in which every trainable tensor is perturbed, and returns the PEFT model."""
    torch.manual_seed(1)
    model = load_model(base)
    # PEFT refuses this model's out_proj.
    targets = r".*\.(?!out_|fc)\w+_proj" if model.config.model_type == "nemotron_h" else "all-linear"
    config = LoraConfig(**(dict(r=3, lora_alpha=5, target_modules=targets, task_type="CAUSAL_LM") | fields))
    model = get_peft_model(model, config)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.copy_((parameter + 0.1 * torch.randn_like(parameter)).to(dtype))
    model.save_pretrained(folder)
    return model.eval()


def edit_json(path, drop=(), **fields):
    """In the config of a model with a vision tower, this edits the text model's fields."""
    whole = json.loads(path.read_text())
    section = whole.get("text_config", whole)
    for key in drop:
        section.pop(key, None)
    section.update(fields)
    path.write_text(json.dumps(whole))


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
