"""Prints a baseline's generation speed in tokens per second. Each baseline runs in its own environment."""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

Generate = Callable[[list[list[int]]], object]


def with_llama_cpp(arguments: argparse.Namespace, streams: int, context: int) -> Generate:
    """Calls llama.cpp's C API with one batch per decode step, as its server does."""
    import llama_cpp
    import numpy

    llama_cpp.llama_backend_init()
    model = llama_cpp.llama_model_load_from_file(bytes(arguments.model), llama_cpp.llama_model_default_params())
    vocabulary = llama_cpp.llama_vocab_n_tokens(llama_cpp.llama_model_get_vocab(model))
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx, settings.n_seq_max = streams * context, streams
    settings.n_threads = settings.n_threads_batch = arguments.threads
    settings.flash_attn_type = int(arguments.flash_attention)
    state = llama_cpp.llama_init_from_model(model, settings)
    batch = llama_cpp.llama_batch_init(streams * context, 0, 1)

    def next_tokens(inputs: list[list[int]], first_position: int) -> list[list[int]]:
        row, scored = 0, []
        for stream, tokens in enumerate(inputs):
            for offset, token in enumerate(tokens):
                batch.token[row], batch.pos[row], batch.logits[row] = token, first_position + offset, False
                batch.n_seq_id[row], batch.seq_id[row][0] = 1, stream
                row += 1
            batch.logits[row - 1] = True
            scored.append(row - 1)
        batch.n_tokens = row
        if llama_cpp.llama_decode(state, batch) != 0:
            sys.exit("llama_decode failed")
        logits = (llama_cpp.llama_get_logits_ith(state, row) for row in scored)
        return [[int(numpy.ctypeslib.as_array(own, (vocabulary,)).argmax())] for own in logits]

    def generate(inputs: list[list[int]]) -> None:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(state), False)
        position = 0
        for _ in range(arguments.tokens):
            inputs, position = next_tokens(inputs, position), position + len(inputs[0])

    return generate


def with_transformers(arguments: argparse.Namespace, streams: int, context: int) -> Generate:
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(arguments.threads)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=arguments.dtype)

    def generate(prompts: list[list[int]]) -> object:
        ids, count = torch.tensor(prompts), arguments.tokens
        mask = torch.ones_like(ids)
        return model.generate(ids, attention_mask=mask, min_new_tokens=count, max_new_tokens=count, do_sample=False)

    return generate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="a GGUF file is for llama.cpp")
    parser.add_argument("--prompts", type=json.loads, required=True)
    parser.add_argument("--tokens", type=int, required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--flash-attention", type=json.loads, default=False)
    parser.add_argument("--dtype", default="float32")
    arguments = parser.parse_args()
    prompts, tokens = arguments.prompts, arguments.tokens
    peer = with_llama_cpp if arguments.model.suffix == ".gguf" else with_transformers
    generate = peer(arguments, len(prompts), len(prompts[0]) + tokens)
    arguments.tokens = 8
    generate(prompts)
    arguments.tokens = tokens
    start = time.perf_counter()
    generate(prompts)
    print(len(prompts) * tokens / (time.perf_counter() - start))


if __name__ == "__main__":
    main()
