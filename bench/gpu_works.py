"""The benchmark jobs that are timed on a GPU and counted on the null GPU. They have real shapes and random weights."""

import argparse
import json
import random
import string
from dataclasses import dataclass, field, replace
from pathlib import Path

import tokenizers

from bench.hybrids import SHAPE as QWEN35_08B
from bench.runs import Runner


def qwen(kind: str, layers: int, hidden: int, mlp: int, heads: int, kv_heads: int, tied: bool) -> dict[str, object]:
    return dict(
        model_type=kind, num_hidden_layers=layers, hidden_size=hidden, intermediate_size=mlp, head_dim=128,
        num_attention_heads=heads, num_key_value_heads=kv_heads, tie_word_embeddings=tied, vocab_size=151936,
        max_position_embeddings=32768, rope_theta=1e6, rms_norm_eps=1e-6, initializer_range=0.02,
    )  # fmt: skip


@dataclass(frozen=True)
class Work:
    name: str
    config: dict[str, object]
    lora_r: int
    row_length: int  # under GRPO, half of it is the prompt
    rows_a_step: int  # pairs under DPO, prompts under GRPO
    micro_batch: int  # Braid's micro-batch size, in rows
    options: dict[str, object] = field(default_factory=dict)
    peer_micro_batches: tuple[int, ...] = ()
    speed_target: float = 0
    memory_target: float | None = None

    def title(self) -> str:
        return f"{self.name}, {self.rows_a_step} x {self.row_length:,}"

    def shrunk(self) -> "Work":
        """Returns the same kind of job, small enough for a trial run on a CPU."""
        sizes = dict(num_hidden_layers=2, hidden_size=64, intermediate_size=128, head_dim=16, vocab_size=512)
        experts = dict(moe_intermediate_size=64, num_experts=16) if "num_experts" in self.config else {}
        if "linear_num_key_heads" in self.config:
            sizes |= dict(full_attention_interval=2, linear_key_head_dim=8, linear_value_head_dim=8)
        options = {name: value for name, value in self.options.items() if name != "fp8_gemm"}
        return replace(
            self, config=self.config | sizes | experts, options=options, row_length=32, rows_a_step=4, micro_batch=2,
            peer_micro_batches=(2,), speed_target=0, memory_target=None,
        )  # fmt: skip


QWEN3_06B = qwen("qwen3", 28, 1024, 3072, 16, 8, True)
QWEN3_8B = qwen("qwen3", 36, 4096, 12288, 32, 8, False)
QWEN25_15B = qwen("qwen2", 28, 1536, 8960, 12, 2, True)
EXPERTS = dict(num_experts=128, num_experts_per_tok=8, moe_intermediate_size=768, norm_topk_prob=True)
QWEN3_MOE = qwen("qwen3_moe", 2, 2048, 6144, 32, 4, False) | EXPERTS

WORKS = {
    "0.6b": Work("Qwen3-0.6B, LoRA 16", QWEN3_06B, 16, 2048, 32, 8, {}, (8,), 1.5),
    "8b": Work("Qwen3-8B, LoRA 16", QWEN3_8B, 16, 2048, 16, 4, {}, (2, 4), 1.2),
    "1.5b": Work("Qwen2.5-1.5B, full", QWEN25_15B, 0, 1024, 32, 4, {}, (8, 16), 1.2, 0.7),
    "hybrid": Work("Qwen3.5-0.8B, LoRA 16", QWEN35_08B, 16, 2048, 16, 4, {}, (2, 4), 2.0),
    "qlora": Work("Qwen3-0.6B, QLoRA 16", QWEN3_06B, 16, 2048, 32, 8, dict(quantize="nf4")),
    "fp8": Work("Qwen3-0.6B, LoRA 16, fp8", QWEN3_06B, 16, 2048, 32, 8, dict(fp8_gemm=True)),
    "int8": Work("Qwen3-0.6B, LoRA 16, int8", QWEN3_06B, 16, 2048, 32, 8, dict(int8_gemm="true")),
    "1.5b-fp8": Work("Qwen2.5-1.5B, full, fp8", QWEN25_15B, 0, 1024, 32, 16, dict(fp8_gemm=True)),
    "experts": Work("Two layers of Qwen3-30B-A3B, full", QWEN3_MOE, 0, 2048, 8, 4),
    "dpo": Work("Qwen3-0.6B, LoRA 16, DPO", QWEN3_06B, 16, 1024, 16, 8, dict(task="dpo")),
    "grpo": Work("Qwen3-0.6B, LoRA 16, GRPO", QWEN3_06B, 16, 64, 32, 256, dict(task="grpo", reward="length:20")),
}
BESIDE_PEER = [name for name, work in WORKS.items() if work.peer_micro_batches]


def write_byte_tokenizer(folder: Path) -> None:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(["<eos>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<eos>"}))


def prepare(work: Work, build_dir: Path, scratch: Path) -> tuple[Runner, dict[str, object]]:
    """Writes the model config and the rows. Returns the training options, except the device and the step count."""
    (scratch / "config.json").write_text(json.dumps(work.config))
    runner = Runner(argparse.Namespace(build_dir=build_dir, model=scratch, steps=1), scratch)
    options = work.options | dict(
        precision="bf16", init="random", lora_r=work.lora_r, global_batch_size=work.rows_a_step,
        micro_batch_tokens=work.micro_batch * work.row_length,
    )  # fmt: skip
    task = work.options.get("task")
    if task is None:
        runner.write_random_rows(work.rows_a_step, work.row_length)
        return runner, options
    write_byte_tokenizer(scratch)
    draw = random.Random(0)
    half = work.row_length // 2
    columns = ["prompt", "chosen", "rejected"] if task == "dpo" else ["prompt"]
    rows = [
        {column: "".join(draw.choices(string.ascii_letters, k=half - 1)) for column in columns}
        for _ in range(work.rows_a_step)
    ]
    runner.data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return runner, options | (dict(max_completion_length=half) if task == "grpo" else {})
