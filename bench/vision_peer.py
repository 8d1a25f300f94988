"""Trains LoRA on images with TRL's SFTTrainer, tuned for CPU, in file order. Prints metrics in Braid's format."""

import argparse
import json
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import torch
from datasets import Dataset, Image, List
from peft import LoraConfig
from trl import SFTConfig, SFTTrainer

from bench.post_training_peer import Timer
from bench.runs import json_lines


def without_last_label(batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Braid does not train the line break after the token that ends an answer."""
    batch["labels"][range(len(batch["labels"])), batch["attention_mask"].sum(1) - 1] = -100
    return batch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--precision", choices=["fp32", "bf16"], required=True)
    for name in ("epochs", "batch-size", "threads"):
        parser.add_argument(f"--{name}", type=int, required=True)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    rows = Dataset.from_list(json_lines(arguments.data.read_text())).cast_column("images", List(Image()))
    # The tower is frozen, as Braid's is, so autograd does not pass through it.
    lora = LoraConfig(r=16, lora_alpha=32, target_modules=r".*text_model.*_proj", task_type="CAUSAL_LM")
    timer = Timer()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        config = SFTConfig(
            folder, use_cpu=True, bf16=False, gradient_checkpointing=False, optim="adamw_torch_fused", max_length=None,
            model_init_kwargs=dict(dtype=torch.bfloat16 if arguments.precision == "bf16" else torch.float32),
            num_train_epochs=arguments.epochs, per_device_train_batch_size=arguments.batch_size, learning_rate=2e-5,
            train_sampling_strategy="sequential", logging_steps=1, save_strategy="no", report_to="none",
            disable_tqdm=True,
        )  # fmt: skip
        trainer = SFTTrainer(arguments.model, config, train_dataset=rows, peft_config=lora, callbacks=[timer])
        collate = trainer.data_collator
        trainer.data_collator = lambda examples: without_last_label(collate(examples))
        trainer.train()
    print("\n".join(json.dumps(line) for line in timer.lines))


if __name__ == "__main__":
    main()
