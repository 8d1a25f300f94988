"""Trains with transformers in bf16 on a GPU, on random weights and rows. Prints a JSON line per setting that fits."""

import argparse
import gc
import json
import resource
import statistics
import sys
import time
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM


def make_model(arguments: argparse.Namespace) -> Any:
    """With LoRA the model is all bf16, which is fastest. Full fine-tuning uses fp32 master weights."""
    with torch.device(arguments.device):
        model = AutoModelForCausalLM.from_config(
            AutoConfig.from_pretrained(arguments.model),
            dtype=torch.bfloat16 if arguments.lora_r else torch.float32,
            attn_implementation="sdpa",
        )
        if arguments.lora_r:
            lora = LoraConfig(r=arguments.lora_r, lora_alpha=2 * arguments.lora_r, target_modules="all-linear")
            model = get_peft_model(model, lora, autocast_adapter_dtype=False)
    return model.train()


def compile_parts(model: Any, backend: str) -> None:
    """Compiles each block and the loss, which takes seconds. The embedding, the last norm and one GEMM stay eager."""
    for block in model.model.layers:
        block.compile(dynamic=False, backend=backend)
    model.loss_function = torch.compile(model.loss_function, dynamic=False, backend=backend)


def measure(model: Any, optimizer: Any, rows: Any, micro_batch: int, steps: int) -> dict[str, float]:
    trained = optimizer.param_groups[0]["params"]
    seconds, losses = [], []
    for _ in range(steps):
        start = time.perf_counter()
        total = torch.zeros((), device=rows.device)
        for ids in rows.split(micro_batch):
            with torch.autocast(rows.device.type, torch.bfloat16, enabled=trained[0].dtype == torch.float32):
                loss = model(input_ids=ids, labels=ids, use_cache=False).loss * len(ids) / len(rows)
            loss.backward()
            total += loss.detach()
        torch.nn.utils.clip_grad_norm_(trained, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(total.item())
        seconds.append(time.perf_counter() - start)
    peak_bytes = torch.cuda.max_memory_reserved() if rows.is_cuda else resource.getrusage(resource.RUSAGE_SELF)[2] << 10
    return {
        "tokens_per_second": rows.numel() / statistics.median(seconds[1:]),
        "peak_mib": peak_bytes / (1 << 20),
        "first_loss": losses[0],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--device", required=True)
    for name in ("--lora-r", "--rows", "--row-length", "--steps"):
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--micro-batches", type=int, nargs="+", required=True, help="the row counts to try")
    arguments = parser.parse_args()
    model = make_model(arguments)
    # A learning rate of 0 does the same work, and lets every setting start from the same weights.
    optimizer = torch.optim.AdamW([value for value in model.parameters() if value.requires_grad], lr=0, fused=True)
    rows = torch.randint(3, model.config.vocab_size, (arguments.rows, arguments.row_length), device=model.device)
    for mode in ("eager", "compiled"):
        if mode == "compiled":
            # A trial run on the CPU traces the graphs but generates no code.
            backend = "inductor" if rows.is_cuda else "eager"
            compile_parts(model.get_base_model() if arguments.lora_r else model, backend)
        for micro_batch in arguments.micro_batches:
            optimizer.zero_grad()
            gc.collect()
            if rows.is_cuda:
                torch.cuda.empty_cache()
                torch.cuda.reset_peak_memory_stats()
            try:
                run = measure(model, optimizer, rows, micro_batch, arguments.steps)
            except torch.OutOfMemoryError:
                continue
            # Also print to standard error, so that the result survives if a later mode times out.
            for stream in (sys.stdout, sys.stderr):
                print(json.dumps({"mode": mode, "rows": micro_batch, "run": run}), file=stream, flush=True)


if __name__ == "__main__":
    main()
