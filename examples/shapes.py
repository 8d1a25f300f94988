"""Teaches SmolVLM a sorting rule that it cannot guess, on images that this script draws. It needs Pillow.

A part goes to one of six bins, by its shape and by whether its colour is warm or cool. With --shuffled, the training
rows get each other's images, which shows that the accuracy comes from seeing.
"""

import argparse
import json
import random
from pathlib import Path

from PIL import Image, ImageDraw

import braid

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
QUESTION = "Which bin does this part go to?"
COLOURS = {"warm": ["red", "orange", "gold"], "cool": ["blue", "green", "teal"]}
CORNERS = {"triangle": 3, "square": 4, "circle": 60}
KINDS = [(shape, tone) for shape in CORNERS for tone in COLOURS]
BINS = dict(zip(KINDS, ["Oak", "Elm", "Pine", "Fir", "Ash", "Yew"], strict=True))


def draw_part(path: Path, shape: str, tone: str, draw: random.Random) -> None:
    image = Image.new("RGB", (256, 256), "white")
    centre_and_radius = (draw.randint(90, 166), draw.randint(90, 166), draw.randint(45, 85))
    ImageDraw.Draw(image).regular_polygon(
        centre_and_radius, CORNERS[shape], rotation=draw.randint(-15, 15), fill=draw.choice(COLOURS[tone])
    )
    image.save(path)


def write_rows(folder: Path, name: str, count: int, shuffled: bool = False) -> Path:
    draw = random.Random(name)
    kinds = [KINDS[index % len(KINDS)] for index in range(count)]
    images = [f"{name}-{index}.png" for index in range(count)]
    for image, (shape, tone) in zip(images, kinds, strict=True):
        draw_part(folder / image, shape, tone, draw)
    if shuffled:
        draw.shuffle(images)
    rows = [dict(image=image, question=QUESTION, answer=BINS[kind]) for image, kind in zip(images, kinds, strict=True)]
    path = folder / f"{name}.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output-dir", type=Path, default=Path("shapes"))
    parser.add_argument("--shuffled", action="store_true")
    arguments = parser.parse_args()
    folder = arguments.output_dir / "data"
    folder.mkdir(parents=True, exist_ok=True)
    braid.train(
        model=MODEL,
        data=write_rows(folder, "train", 120, arguments.shuffled),
        eval_data=write_rows(folder, "held-out", 60),
        output_dir=arguments.output_dir / "out",
        max_pixels=512 * 512,
        lora_r=16,
        learning_rate=1e-3,
        global_batch_size=6,
        num_train_epochs=5,
        reward="exact_match",
        eval_on_start=True,
        eval_generation_config={"max_tokens": 8},
    )
    lines = [json.loads(line) for line in (arguments.output_dir / "out/eval.jsonl").read_text().splitlines()]
    print(f"Accuracy on held-out images: {lines[0]['reward']:.2f} before, and {lines[-1]['reward']:.2f} after")


if __name__ == "__main__":
    main()
