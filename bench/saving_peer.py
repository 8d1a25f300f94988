"""Prints how many seconds a save blocks transformers' Trainer."""

import argparse
import json
import shutil
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainerCallback, TrainingArguments


class SaveTimer(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.step_ended = 0.0
        self.seconds: list[float] = []

    def on_step_end(self, *arguments: Any, **named: Any) -> None:
        self.step_ended = time.perf_counter()

    def on_save(self, *arguments: Any, **named: Any) -> None:
        self.seconds.append(time.perf_counter() - self.step_ended)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--model", "--data", "--output-dir"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    # A save takes as long after a short step as after a long one.
    rows = [
        {key: ids[:16] for key, ids in json.loads(line).items()} for line in arguments.data.read_text().splitlines()
    ]
    settings = TrainingArguments(
        arguments.output_dir, per_device_train_batch_size=2, max_steps=2, save_steps=1, use_cpu=True, disable_tqdm=True
    )
    timer = SaveTimer()
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    Trainer(model, settings, train_dataset=rows, callbacks=[timer]).train()
    shutil.rmtree(arguments.output_dir)
    print(statistics.median(timer.seconds))


if __name__ == "__main__":
    main()
