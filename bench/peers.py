"""Compares speed and memory with transformers, FSDP2 and DeepSpeed."""

import json
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bench.runs import LEARNING_RATE, ROW_LENGTH, Run, Runner, flags, json_lines, output_of

TABLE_HEAD = """\
| Work | Braid tokens/s, MiB | Peer tokens/s, MiB | Speed (target) | Memory (target) | GEMM limit (target) |
|---|---|---|---|---|---|"""


@dataclass(frozen=True)
class Work:
    name: str
    rows_a_step: int
    lora_r: int
    speed_target: float
    memory_target: float | None = None
    gemm_target: float | None = None
    row_length: int = ROW_LENGTH
    ranks: int = 1
    zero: int = 0
    precision: str = "fp32"
    recompute: bool = False
    peers: tuple[str, ...] = ("padded", "one-row")

    def settings(self) -> dict[str, object]:
        """Returns the settings that both Braid and the baseline take."""
        return dict(precision=self.precision, recompute=self.recompute, lora_r=self.lora_r)


WORKS = {
    "full": Work("Full, 2 x 512 tokens", 2, 0, 1.25, 0.85, 0.90),
    "lora": Work("LoRA rank 16, 2 x 512 tokens", 2, 16, 1.4, 0.80),
    "chats": Work("Real chats, 8 rows a step", 8, 0, 1.5),
    "fsdp": Work("ZeRO-3, 2 ranks, 2 x 512", 2, 0, 1.6, 0.85, ranks=2, zero=3, peers=("fsdp2", "deepspeed")),
    "bf16": Work("bf16, 2 x 512", 2, 0, 1.5, precision="bf16"),
    "recompute": Work("Recompute, 1 x 4,096", 1, 0, 1.5, 0.65, row_length=4096, recompute=True, peers=("padded",)),
}


def flops_per_token(config: dict[str, int], trains_matrices: bool = True) -> float:
    """FLOPs per token at ROW_LENGTH: three GEMMs per trained matrix, two per frozen one, and the token mixing."""
    hidden, heads, layers = config["hidden_size"], config["num_attention_heads"], config["num_hidden_layers"]
    head_size = config.get("head_dim") or hidden // heads
    recurrent = layers - layers // config.get("full_attention_interval", 1)
    # A hybrid model's attention has a gate for each query.
    widths = (3 if recurrent else 2) * heads + 2 * config["num_key_value_heads"]
    matrices = hidden * ((layers - recurrent) * widths * head_size + layers * 3 * config["intermediate_size"])
    mixing = (layers - recurrent) * heads * head_size * (ROW_LENGTH + 1)
    if recurrent:
        keys = config["linear_num_key_heads"] * config["linear_key_head_dim"]
        values = config["linear_num_value_heads"] * config["linear_value_head_dim"]
        matrices += recurrent * hidden * (2 * keys + 3 * values)
        mixing += recurrent * 3 * values * config["linear_key_head_dim"]
    return (6 if trains_matrices else 4) * (matrices + hidden * config["vocab_size"]) + 6 * mixing


def with_tcmalloc() -> dict[str, str]:
    tcmalloc = Path(sys.prefix) / "lib" / "libtcmalloc.so"
    if not tcmalloc.exists():
        sys.exit(f"{tcmalloc} is missing; run this through ./dev bench")
    return {"LD_PRELOAD": str(tcmalloc)}


class Peers(Runner):
    def write_rows_of(self, work: Work) -> None:
        """Both sides get the same token ids and labels."""
        count = work.rows_a_step * self.arguments.steps
        if work is WORKS["chats"]:
            self.data.write_text(self.tokenized_chats(count))
        else:
            self.write_random_rows(count, work.row_length)

    def run_braid(self, work: Work) -> Run:
        return self.train(work.ranks, zero=work.zero, global_batch_size=work.rows_a_step, **work.settings())

    def peer(self, *words: object, **variables: str) -> str:
        return output_of(sys.executable, Path(__file__).with_name("peer.py"), *words, **with_tcmalloc(), **variables)

    def run_peer(self, work: Work, mode: str) -> Run:
        metrics = Path(tempfile.mkdtemp(dir=self.scratch)) / "metrics.jsonl"
        options = flags(
            model=self.model, data=self.data, threads=self.arguments.threads // work.ranks, metrics=metrics,
            batch_size=work.rows_a_step, steps=self.arguments.steps, learning_rate=LEARNING_RATE, **work.settings(),
        )  # fmt: skip

        def run_rank(rank: int) -> None:
            place = {
                "RANK": str(rank),
                "LOCAL_RANK": str(rank),
                "WORLD_SIZE": str(work.ranks),
                "LOCAL_SIZE": str(work.ranks),
            }
            self.peer(*mode.split(), *options, **place, DS_ACCELERATOR="cpu", GLOO_SOCKET_IFNAME="lo")

        with ThreadPoolExecutor(work.ranks) as pool:
            list(pool.map(run_rank, range(work.ranks)))
        return Run.from_metrics(json_lines(metrics.read_text()))

    def gemm_limit(self, precision: str = "fp32", lora_r: int = 0) -> float:
        """Returns the tokens per second that this machine's GEMM throughput allows."""
        threads = self.arguments.threads
        rates = json.loads(
            output_of(self.arguments.build_dir / "bench" / "gemm_rate", precision, OMP_NUM_THREADS=str(threads))
        )
        rates |= json.loads(self.peer("gemm", "--threads", threads, "--precision", precision))
        print("  GFLOP/s: " + ", ".join(f"{name} {rate:.0f}" for name, rate in rates.items()), file=sys.stderr)
        return float(max(rates.values())) * 1e9 / flops_per_token(self.config, lora_r == 0)

    def compare(self, work: Work) -> tuple[str, bool]:
        """Returns a table row, and whether it meets its targets."""
        self.write_rows_of(work)
        modes = list(work.peers)
        pairs: list[tuple[Run, Run]] = []
        shares = []
        peer_mib = float("inf")
        for _ in range(self.arguments.rounds):
            before = self.gemm_limit(work.precision, work.lora_r) if work.gemm_target else 0
            ours = self.run_braid(work)
            if work.gemm_target:
                shares.append(ours.tokens_per_second / max(before, self.gemm_limit(work.precision, work.lora_r)))
            peers = {mode: self.run_peer(work, mode) for mode in modes}
            print(f"{work.name}: Braid {ours}, peer {peers}", file=sys.stderr)
            modes = [max(peers, key=lambda mode: peers[mode].tokens_per_second)]
            # With two baseline tools, the lower peak memory counts. With two modes of one tool, the faster mode's
            # counts.
            peer_mib = min(peer_mib, *(peers[mode].peak_mib for mode in (peers if work.ranks > 1 else modes)))
            if abs(ours.first_loss / peers[modes[0]].first_loss - 1) > (1e-4 if work.precision == "fp32" else 1e-2):
                sys.exit("The first losses differ, so the two are not doing the same work.")
            pairs.append((ours, peers[modes[0]]))

        speed = statistics.median(ours.tokens_per_second / peer.tokens_per_second for ours, peer in pairs)
        our_mib = max(ours.peak_mib for ours, _ in pairs)
        share = statistics.median(shares) if shares else 0
        cells = [
            work.name,
            f"{statistics.median(ours.tokens_per_second for ours, _ in pairs):.0f}, {our_mib:,.0f}",
            f"{statistics.median(peer.tokens_per_second for _, peer in pairs):.0f} ({modes[0]}), {peer_mib:,.0f}",
            f"{speed:.2f}x ({work.speed_target}x)",
            f"{our_mib / peer_mib:.2f}x" + (f" ({work.memory_target}x)" if work.memory_target else ""),
            f"{share:.0%} ({work.gemm_target:.0%})" if work.gemm_target else "",
        ]
        fast = speed >= work.speed_target and share >= (work.gemm_target or 0)
        return f"| {' | '.join(cells)} |", fast and our_mib / peer_mib <= (work.memory_target or float("inf"))
