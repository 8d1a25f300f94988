"""Tiny vision models with their processors, images for them, and transformers as their oracle."""

import base64
import copy
import io
import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from PIL import Image
from transformers.image_utils import load_image

from tests.support.oracle import plain_name
from tests.support.programs import braid, json_lines, write_rows
from tests.support.templates import trl_template
from tests.support.tokenizers import write_tokenizer
from tests.support.variants import VARIANTS

REAL_VISION_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
TEXT = dict(
    vocab_size=800, hidden_size=64, intermediate_size=96, num_hidden_layers=4, num_attention_heads=4,
    num_key_value_heads=2, max_position_embeddings=1024, initializer_range=0.1, bos_token_id=None, eos_token_id=None,
)  # fmt: skip
SIGLIP = dict(hidden_size=24, intermediate_size=40, num_hidden_layers=2, num_attention_heads=2, patch_size=4)
QWEN_TOWER = dict(
    depth=3, hidden_size=24, intermediate_size=40, num_heads=2, patch_size=4, num_position_embeddings=25,
    out_hidden_size=64,
)  # fmt: skip
GEMMA4_TOWER = SIGLIP | dict(
    num_key_value_heads=1, head_dim=16, patch_size=2, pooling_kernel_size=2, position_embedding_size=160
)
MROPE = dict(rope_type="default", rope_theta=100.0, mrope_section=[3, 3, 2], mrope_interleaved=True)
QWEN_TOKENS = ("<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>")
GEMMA4_TOKENS = dict(
    image_token="<|image|>", boi_token="<|image>", eoi_token="<image|>", audio_token="<|audio|>", boa_token="<|audio>",
    eoa_token="<audio|>",
)  # fmt: skip
TILE_TOKENS = [f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)]


@dataclass
class Family:
    model_type: str
    tokenizer: str
    template: str
    text: dict
    vision: dict
    wrapper: dict = field(default_factory=dict)


def text_of(variant, **fields):
    own = VARIANTS[variant][1]
    return (own(TEXT) if callable(own) else own) | fields


FAMILIES = {
    "idefics3": Family("idefics3", "smollm2", "idefics3", dict(model_type="llama"), SIGLIP | dict(image_size=24)),
    # Along a side of 19 patches, Idefics3 rounds some to the place before their own.
    "idefics3_rounding": Family(
        "idefics3", "smollm2", "smolvlm", dict(model_type="llama"), SIGLIP | dict(image_size=19, patch_size=1),
        dict(scale_factor=1),
    ),
    "qwen3_vl": Family(
        "qwen3_vl", "qwen3", "qwen3_vl", dict(head_dim=16, rope_parameters=MROPE),
        QWEN_TOWER | dict(deepstack_visual_indexes=[0, 1]),
    ),
    "qwen3_vl_moe": Family(
        "qwen3_vl_moe", "qwen3", "qwen3_vl",
        dict(head_dim=16, rope_parameters=MROPE, num_experts=4, num_experts_per_tok=2, moe_intermediate_size=24),
        QWEN_TOWER | dict(deepstack_visual_indexes=[1]),
    ),
    "qwen3_5": Family(
        "qwen3_5", "qwen3", "qwen3_5_nothink",
        text_of("qwen3_5", head_dim=32, rope_parameters=MROPE | dict(partial_rotary_factor=0.5)), QWEN_TOWER,
    ),
    "gemma3": Family(
        "gemma3", "gemma", "gemma3", text_of("gemma3"), SIGLIP | dict(image_size=32, vision_use_head=False),
        dict(mm_tokens_per_image=16),
    ),
    "gemma4": Family(
        "gemma4", "gemma4", "gemma4", text_of("gemma4"),
        GEMMA4_TOWER | dict(use_clipped_linears=True),
    ),
    "gemma4_both_ways": Family(
        "gemma4", "gemma4", "gemma4",
        text_of("gemma4_unified", hidden_size_per_layer_input=0, use_bidirectional_attention="vision"),
        GEMMA4_TOWER | dict(standardize=True),
    ),
    "gemma4_unified": Family(
        "gemma4_unified", "gemma4", "gemma4",
        text_of("gemma4_unified", use_bidirectional_attention="vision", sliding_window=72),
        dict(patch_size=2, pooling_kernel_size=2, mm_embed_dim=24, output_proj_dims=24, mm_posemb_size=80),
    ),
}  # fmt: skip


def make_processor(folder, family):
    """Returns the processor, and the ids of its tokens as config.json has them."""
    write_tokenizer(folder, family.tokenizer)
    template = dict(chat_template=trl_template(family.template))

    def tokenizer_with(*unnamed, **named):
        tokenizer = hf.AutoTokenizer.from_pretrained(folder, extra_special_tokens=named)
        tokenizer.add_tokens([*unnamed, *named.values()], special_tokens=True)
        tokenizer.pad_token = tokenizer.eos_token
        return tokenizer

    if family.model_type == "idefics3":
        tokenizer = tokenizer_with("<global-img>", *TILE_TOKENS)
        side = family.vision["image_size"]
        images = hf.Idefics3ImageProcessor(
            size=dict(longest_edge=60), max_image_size=dict(longest_edge=side), do_image_splitting=side == 24
        )
        processor = hf.Idefics3Processor(images, tokenizer, image_seq_len=9 if side == 24 else side**2, **template)
        return processor, dict(image_token_id=processor.image_token_id)
    if family.model_type.startswith("qwen"):
        tokenizer = tokenizer_with(*QWEN_TOKENS)
        images = hf.Qwen2VLImageProcessor(patch_size=4, size=dict(shortest_edge=512, longest_edge=2400))
        names = ("vision_start_token_id", "vision_end_token_id", "image_token_id", "video_token_id")
        ids = dict(zip(names, tokenizer.convert_tokens_to_ids(QWEN_TOKENS), strict=True))
        return hf.Qwen3VLProcessor(images, tokenizer, hf.Qwen3VLVideoProcessor(), **template), ids
    if family.model_type == "gemma3":
        tokens = dict(image_token="<image_soft_token>", boi_token="<start_of_image>", eoi_token="<end_of_image>")
        tokenizer = tokenizer_with(**tokens)
        images = hf.Gemma3ImageProcessor(size=dict(height=32, width=32))
        ids = {f"{name}_index": tokenizer.convert_tokens_to_ids(text) for name, text in tokens.items()}
        return hf.Gemma3Processor(images, tokenizer, image_seq_length=16, **template), ids
    tokenizer = tokenizer_with(**GEMMA4_TOKENS)
    prefix = "Gemma4Unified" if family.model_type == "gemma4_unified" else "Gemma4"
    processor = getattr(hf, f"{prefix}Processor")(
        getattr(hf, f"{prefix}AudioFeatureExtractor")(),
        getattr(hf, f"{prefix}ImageProcessor")(patch_size=2, pooling_kernel_size=2, max_soft_tokens=70),
        tokenizer,
        getattr(hf, f"{prefix}VideoProcessor")(),
        **template,
    )
    names = ("image_token", "boi_token", "eoi_token")
    return processor, {f"{name}_id": tokenizer.convert_tokens_to_ids(GEMMA4_TOKENS[name]) for name in names}


def make_vision_model(folder, name, tower=None, **text):
    family = FAMILIES[name]
    processor, ids = make_processor(folder, family)
    processor.save_pretrained(folder)
    torch.manual_seed(0)
    config = hf.AutoConfig.for_model(
        family.model_type,
        text_config=json.loads(json.dumps(TEXT | family.text | dict(pad_token_id=0) | text)),
        vision_config=family.vision | dict(initializer_range=0.1) | (tower or {}),
        **family.wrapper | ids,
    )
    model = hf.AutoModelForImageTextToText.from_config(config)
    with torch.no_grad():
        # What starts as a constant would hide a mix-up.
        for key, value in model.named_parameters():
            if value.dim() == 1 or value.std() == 0:
                value.add_(0.2 * torch.randn_like(value))
            if key.endswith("A_log"):
                value.copy_(torch.linspace(-5, 0, len(value)))
            # Gemma 4 leaves its scores' scale to this norm. At 1, the softmax is so sharp that it magnifies rounding.
            if name.startswith("gemma4") and key.endswith("k_norm.weight"):
                value.mul_(len(value) ** -0.5)
        for key, value in model.named_buffers():
            if key.endswith(("_min", "_max")):
                value.fill_((1.5 if key.endswith("_max") else -1.5) + 0.3 * torch.rand(()))
            if key.endswith(("std_bias", "std_scale")):
                value.copy_(0.5 + torch.rand_like(value))
    model.save_pretrained(folder)
    return folder


def picture(seed, width=50, height=37, noise=40):
    """Smooth colours with some noise, so that a resize has edges to get wrong."""
    draw = np.random.default_rng(seed)
    coarse = Image.fromarray(draw.integers(0, 256, (4, 5, 3), dtype=np.uint8)).resize((width, height), Image.BICUBIC)
    noisy = np.asarray(coarse) + draw.integers(-noise, noise + 1, (height, width, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def file_of(image, kind="png", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def data_url(image):
    return "data:image/png;base64," + base64.b64encode(file_of(image)).decode()


def exchange(question, answer, *paths):
    """A row whose images open the question."""
    parts = [*({"type": "image", "image": str(path)} for path in paths), {"type": "text", "text": question}]
    reply = {"role": "assistant", "content": [{"type": "text", "text": answer}]}
    return {"messages": [{"role": "user", "content": parts}, reply]}


def write_mixed_rows(folder):
    """Rows with one image, two, and none. Two differ only in their image, and two more start with the same one."""
    folder.mkdir(exist_ok=True)
    paths = [folder / f"{index}.png" for index in range(4)]
    for index, size in enumerate([(50, 37), (50, 37), (21, 64), (90, 12)]):
        picture(index, *size).save(paths[index])
    rows = [
        exchange("What is this?", "It is the first.", paths[0]),
        exchange("What is this?", "It is the first.", paths[1]),
        exchange("Say hello to them all.", "Hello, all of you."),
        exchange("How do they differ?", "One is tall.", paths[2], paths[3]),
        exchange("Is there a cat in it?", "No.", paths[0]),
    ]
    return write_rows(folder / "rows.jsonl", rows), rows


def processed(processor, messages, **options):
    """Pillow opens the images, since torchvision's own decoders do not load beside this build of PyTorch."""
    messages = copy.deepcopy(messages)
    for part in (part for message in messages for part in message["content"] if "image" in part):
        part["image"] = load_image(part["image"])
    return processor.apply_chat_template(messages, tokenize=True, return_dict=True, return_tensors="pt", **options)


def inputs_with_labels(model, data, rows, **options):
    """Returns the processor's inputs for each row. The ids must be Braid's, and the labels are taken from it."""
    processor = hf.AutoProcessor.from_pretrained(model)
    samples = json_lines(braid("data", model=model, data=data, json=True, **options).stdout)
    all_inputs = []
    for row, sample in zip(rows, samples, strict=True):
        inputs = processed(processor, row["messages"])
        assert inputs["input_ids"][0].tolist() == sample["input_ids"]
        trained = processor.tokenizer.decode(
            [label for label in sample["labels"] if label >= 0], skip_special_tokens=True
        )
        assert trained.strip() == row["messages"][-1]["content"][0]["text"]
        all_inputs.append(dict(inputs, labels=torch.tensor([sample["labels"]])))
    return all_inputs


def summed_loss(model, inputs):
    logits = model(**{name: value for name, value in inputs.items() if name != "labels"}, use_cache=False).logits
    return torch.nn.functional.cross_entropy(logits[0, :-1], inputs["labels"][0, 1:], reduction="sum")


def label_count(all_inputs):
    return sum(int((inputs["labels"] >= 0).sum()) for inputs in all_inputs)


def reference_steps(model, batch, steps, rate):
    """Trains on one batch again and again. Returns each step's metrics, and the first step's gradients."""
    trained = {plain_name(name): value for name, value in model.named_parameters() if value.requires_grad}
    optimizer = torch.optim.AdamW(trained.values(), lr=rate, weight_decay=0)
    lines, gradients = [], None
    for _ in range(steps):
        loss = 0.0
        for inputs in batch:
            share = summed_loss(model, inputs) / label_count(batch)
            share.backward()
            loss += share.item()
        gradients = gradients or {name: value.grad.clone() for name, value in trained.items()}
        norm = torch.nn.utils.clip_grad_norm_(trained.values(), 1.0)
        lines.append(dict(loss=loss, grad_norm=norm.item(), learning_rate=rate))
        optimizer.step()
        optimizer.zero_grad()
    return lines, gradients


def real_vision_model():
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(REAL_VISION_MODEL, allow_patterns=["*.json", "model.safetensors"]))
