"""Jobs on towers with their published head sizes and random weights. A GPU machine has no Pillow or torchvision."""

import json
import random
import struct
import zlib

from tokenizers import Tokenizer

from bench.gpu_works import write_byte_tokenizer
from tests.support.programs import write_rows

TEXT = dict(
    num_hidden_layers=2, hidden_size=256, intermediate_size=512, num_attention_heads=4, num_key_value_heads=2,
    head_dim=128, vocab_size=512, max_position_embeddings=4096,
)  # fmt: skip
SLIDING = dict(sliding_window=128, layer_types=["sliding_attention", "full_attention"])
SIGLIP = dict(intermediate_size=256, num_hidden_layers=2, num_attention_heads=2, patch_size=16, image_size=256)
QWEN = dict(depth=2, hidden_size=144, num_heads=2, intermediate_size=256)
MROPE = dict(rope_type="default", rope_theta=5e6, mrope_section=[24, 20, 20], mrope_interleaved=True)
TOKEN_IDS = dict(image_token_id=257, boi_token_id=258, eoi_token_id=259)
# Each has the text model's fields, the tower's, the wrapper's and the processor's.
TOWERS = dict(
    idefics3=(
        dict(model_type="llama"), SIGLIP | dict(hidden_size=128), {},
        dict(size=dict(longest_edge=512), max_image_size=dict(longest_edge=256)),
    ),
    qwen3_vl=(
        dict(rope_parameters=MROPE),
        QWEN | dict(out_hidden_size=256, deepstack_visual_indexes=[0]),
        {}, dict(patch_size=16),
    ),
    gemma3=(
        SLIDING, SIGLIP | dict(hidden_size=144), dict(mm_tokens_per_image=64), dict(size=dict(height=256, width=256))
    ),
    gemma4=(
        SLIDING | dict(use_bidirectional_attention="vision", hidden_size_per_layer_input=0, global_head_dim=128),
        SIGLIP | dict(hidden_size=128, num_key_value_heads=2, use_clipped_linears=False, standardize=False),
        {}, dict(max_soft_tokens=70),
    ),
)  # fmt: skip
PLACEHOLDERS = dict(gemma3="<boi>", qwen3_vl="<boi><image><eoi>")
TEMPLATE = """{% for message in messages %}{{ message.role }}:
{% if message.content is string %}{{ message.content }}{% else %}
{% for part in message.content %}{{ part.text if part.type == "text" else "PLACEHOLDER" }}{% endfor %}
{% endif %}<eos>{% endfor %}{% if add_generation_prompt %}assistant:
{% endif %}"""


def noise_png(seed, width, height):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    draw = random.Random(seed)
    lines = b"".join(b"\0" + draw.randbytes(3 * width) for _ in range(height))
    header = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(lines)) + chunk(b"IEND", b"")


def tower_job(folder, model_type):
    """Returns the options of a job of three rows, with one image, two and none."""
    (model := folder / "model").mkdir()
    text, vision, wrapper, processor = TOWERS[model_type]
    config = dict(model_type=model_type, text_config=TEXT | text, vision_config=vision) | TOKEN_IDS | wrapper
    (model / "config.json").write_text(json.dumps(config))
    (model / "preprocessor_config.json").write_text(json.dumps(processor))
    (model / "chat_template.jinja").write_text(TEMPLATE.replace("PLACEHOLDER", PLACEHOLDERS.get(model_type, "<image>")))
    write_byte_tokenizer(model)
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.add_special_tokens(["<image>", "<boi>", "<eoi>"])
    tokenizer.save(str(model / "tokenizer.json"))
    for index, size in enumerate([(300, 200), (90, 260)]):
        (folder / f"{index}.png").write_bytes(noise_png(index, *size))
    rows = [
        dict(images=images, question="What is it?", answer="Noise.") for images in (["0.png"], ["1.png", "0.png"], [])
    ]
    return dict(
        model=model, init="random", data=write_rows(folder / "rows.jsonl", rows), global_batch_size=3, max_steps=2
    )
