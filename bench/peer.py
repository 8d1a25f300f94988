"""transformers at its best on CPU. Trains on pre-tokenized rows in file order, and writes Braid's metrics lines."""

import argparse
import json
import re
import statistics
import time
from pathlib import Path
from typing import Any

import torch

Row = dict[str, list[int]]


def peak_memory_bytes() -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return int(found[1]) * 1024


def padded(rows: list[Row]) -> dict[str, Any]:
    length = max(len(row["input_ids"]) for row in rows)

    def column(name: str, filler: int) -> Any:
        return torch.tensor([row[name] + [filler] * (length - len(row[name])) for row in rows])

    # No attention mask: padding is on the right, so causality already hides it, and sdpa keeps its fast kernel.
    return {"input_ids": column("input_ids", 0), "labels": column("labels", -100)}


def train(arguments: argparse.Namespace) -> None:
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32, attn_implementation="sdpa")
    if arguments.lora_r:
        lora = LoraConfig(r=arguments.lora_r, lora_alpha=2 * arguments.lora_r, target_modules="all-linear")
        model = get_peft_model(model, lora)
    model.train()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=arguments.learning_rate, weight_decay=0, fused=True)
    rows: list[Row] = [json.loads(line) for line in arguments.data.read_text().splitlines()]

    for step in range(arguments.steps):
        start = time.perf_counter()
        batch = rows[step * arguments.batch_size : (step + 1) * arguments.batch_size]
        labels = sum(label != -100 for row in batch for label in row["labels"][1:])
        total = 0.0
        for micro_batch in [batch] if arguments.mode == "padded" else [[row] for row in batch]:
            loss = model(**padded(micro_batch), num_items_in_batch=labels, use_cache=False).loss
            loss.backward()
            total += loss.item()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        line = {
            "loss": total,
            "tokens": sum(len(row["input_ids"]) for row in batch),
            "step_seconds": time.perf_counter() - start,
            "peak_memory_bytes": peak_memory_bytes(),
        }
        print(json.dumps(line), flush=True)


def gemm_rate() -> float:
    """ATen's fp32 GFLOP/s, on the shapes of gemm_rate.cpp."""
    best = 0.0
    for rows, columns, depth in [(2048, 2048, 2048), (1024, 960, 576), (1024, 3072, 576), (1024, 576, 1536)]:
        left, out = torch.randn(rows, depth), torch.empty(rows, columns)
        for right in (torch.randn(depth, columns), torch.randn(columns, depth).T):
            seconds = []
            for _ in range(9):
                start = time.perf_counter()
                torch.mm(left, right, out=out)
                seconds.append(time.perf_counter() - start)
            best = max(best, 2e-9 * rows * columns * depth / statistics.median(seconds))
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["padded", "one-row", "gemm"])
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--model")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--lora-r", type=int)
    parser.add_argument("--learning-rate", type=float)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    if arguments.mode == "gemm":
        print(json.dumps({"ATen mm": gemm_rate()}))
    else:
        train(arguments)


if __name__ == "__main__":
    main()
