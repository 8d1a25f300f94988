"""Importing TRL, axolotl and Soup configs and flags. All are model-written, in the style of each tool's examples."""

import json
from pathlib import Path

import pytest
import trl
import yaml

from tests.config.support import chats, native, planned, write, write_splits
from tests.support.models import make_text_model
from tests.support.oracle import column, metrics
from tests.support.programs import braid, refusal, write_rows
from tests.support.tasks import write_pairs, write_prompts

TRL = """
model_name_or_path: model
model_revision:
torch_dtype: bfloat16
attn_implementation: flash_attention_2
dataset_name: splits
dataset_config:
max_seq_length: 256
bf16: true
learning_rate: 2.0e-4
warmup_ratio: 0.1
lr_scheduler_type: cosine
num_train_epochs: 1
max_steps: -1
per_device_train_batch_size: 2
gradient_accumulation_steps: 4
gradient_checkpointing: true
gradient_checkpointing_kwargs:
  use_reentrant: false
evaluation_strategy: steps
eval_steps: 100
logging_steps: 25
save_strategy: "no"
save_steps: 7
resume_from_checkpoint:
push_to_hub: false
hub_model_id: tuned
report_to:
  - tensorboard
output_dir: out
"""
AXOLOTL = """
base_model: model
model_type: LlamaForCausalLM
tokenizer_type: AutoTokenizer
is_llama_derived_model: true
load_in_8bit: false
strict: false
chat_template: chatml
datasets:
  - path: json
    data_files: chats.jsonl
    type: chat_template
    field_messages: messages
    message_property_mappings: {role: role, content: content}
    roles_to_train: [assistant]
  - path: alpaca.jsonl
    ds_type: json
    type: alpaca
dataset_prepared_path: last_run_prepared
val_set_size: 0.1
output_dir: ./out
lora_model_dir:
sequence_len: 256
sample_packing: false
pad_to_sequence_len: true
lora_r: 4
lora_alpha: 16
lora_dropout: 0.05
lora_target_modules:
lora_target_linear: true
lora_fan_in_fan_out:
wandb_project:
wandb_watch:
gradient_accumulation_steps: 4
micro_batch_size: 2
num_epochs: 2
optimizer: adamw_bnb_8bit
lr_scheduler: cosine
learning_rate: 0.0002
train_on_inputs: false
group_by_length: false
bf16: auto
fp16:
tf32: false
gradient_checkpointing: true
early_stopping_patience:
local_rank:
logging_steps: 1
xformers_attention:
flash_attention: true
warmup_steps: 10
evals_per_epoch: 4
eval_table_size:
saves_per_epoch: 1
debug:
deepspeed:
weight_decay: 0.0
fsdp:
fsdp_config:
special_tokens:
  pad_token: "<|endoftext|>"
  eos_token: "<|im_end|>"
"""
SOUP = """
base: model
task: sft
data:
  train: ./chats.jsonl
  format: chatml
  max_length: 256
training:
  epochs: 2
  lr: 1e-5
  batch_size: auto
  seed:
output: ./out
"""
LINEAR = ["down_proj", "gate_proj", "k_proj", "o_proj", "q_proj", "up_proj", "v_proj"]
OF_TRL = dict(
    data=["splits::train"],
    eval_data=["splits::test"],
    eval_steps=100,
    max_length=256,
    global_batch_size=8,
    save_steps=0,
    precision="bf16",
    recompute=True,
    train_on="all",
    warmup_ratio=0.1,
    learning_rate=2e-4,
    max_steps=None,
)
OF_AXOLOTL = dict(
    data=["chats.jsonl", "alpaca.jsonl"],
    alpaca_prompt=True,
    drop_long_rows=True,
    val_split=0.1,
    global_batch_size=8,
    optimizer_state_dtype="int8",
    eval_steps=1 / 8,
    save_steps="epoch",
    save_total_limit=4,
    train_on="assistant",
    special_tokens=dict(eos_token="<|im_end|>"),
    chat_template="chatml",
    warmup_steps=10,
    warmup_ratio=None,
)
OF_SOUP = dict(
    val_split=0.1,
    global_batch_size=32,
    lr_scheduler_type="cosine",
    warmup_ratio=0.03,
    weight_decay=0.01,
    learning_rate=1e-5,
    num_train_epochs=2,
    train_on="assistant",
)
FULL = dict(lora_r=0, quantize="none")
Q_AND_V = dict(lora_target_modules=["q_proj", "v_proj"], lora_dropout=0.05)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    make_text_model(folder / "model", hidden_size=192, intermediate_size=64)
    write_rows(folder / "chats.jsonl", chats(20))
    write_rows(folder / "alpaca.jsonl", [dict(instruction="Add", input="1 and 2", output="3")] * 5)
    write_splits(folder / "splits", chats(20), chats(3))
    write_pairs(folder / "pairs.jsonl")
    write_prompts(folder / "prompts.jsonl")
    return folder


@pytest.fixture
def here(shared, tmp_path, monkeypatch):
    for path in shared.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)


def config(text, **changes):
    """A nested change is merged into its section."""
    fields = yaml.safe_load(text)
    for name, value in changes.items():
        is_section = isinstance(value, dict) and isinstance(fields.get(name), dict)
        fields[name] = fields[name] | value if is_section else value
    return write(
        Path("job.yaml"), yaml.safe_dump(fields, sort_keys=False).replace(" null\n", "\n") if changes else text
    )


def part_of(options, expected):
    return {name: options.get(name) for name in expected}


@pytest.mark.sampled(6)
@pytest.mark.parametrize(
    "text, changes, expected",
    [
        (TRL, {}, OF_TRL | FULL),
        (TRL, dict(lora_r=8, lora_alpha=16), FULL),
        (TRL, dict(use_peft=True), OF_TRL | Q_AND_V | dict(lora_r=16, lora_alpha=32, quantize="none")),
        (
            TRL,
            dict(
                use_peft=True, lora_r=4, load_in_4bit=True, bnb_4bit_quant_type="nf4", lora_target_modules="all-linear"
            ),
            dict(lora_r=4, lora_alpha=32, quantize="nf4", lora_target_modules=LINEAR),
        ),
        (AXOLOTL, {}, OF_AXOLOTL | FULL),
        (AXOLOTL, dict(adapter="lora"), OF_AXOLOTL | dict(lora_r=4, lora_alpha=16, lora_target_modules=LINEAR)),
        (AXOLOTL, dict(adapter="qlora", load_in_4bit=True), dict(lora_r=4, quantize="nf4", lora_dropout=0.05)),
        (SOUP, {}, OF_SOUP | Q_AND_V | dict(lora_r=64, lora_alpha=16, quantize="nf4")),
        (
            SOUP,
            dict(training=dict(quantization="none", lora=dict(r=8, target_modules="auto"), batch_size=2)),
            Q_AND_V | dict(lora_r=8, quantize="none", global_batch_size=8),
        ),
        (SOUP, dict(training=dict(quantization="none", lora=dict(r=0, alpha=16))), OF_SOUP | FULL),
    ],
    ids=lambda value: {TRL: "trl", AXOLOTL: "axolotl", SOUP: "soup"}[value] if isinstance(value, str) else "",
)
def test_the_usual_set_ups_end_in_a_plan_and_migrate(text, changes, expected, here):
    options, _ = planned(config(text, **changes))
    assert part_of(options, expected) == expected
    write(Path("own.yaml"), braid("config", "job.yaml", to="braid").stdout)
    again, shown = planned("own.yaml")
    assert again == options and "ignored, because" not in shown and "default" not in shown


def test_trls_own_defaults(here):
    bare = write(Path("job.yaml"), "model_name_or_path: model\ndataset_name: chats.jsonl\nuse_peft: true")
    expected = dict(learning_rate=2e-5, max_length=1024, train_on="all", precision="bf16", output_dir="trainer_output")
    assert part_of(native(bare), expected) == expected
    assert native(bare, "--assistant_only_loss")["train_on"] == "assistant"
    assert native(write(bare, "model_name_or_path: model\nmax_length: null"))["max_length"] > 10**6


@pytest.mark.parametrize(
    "text, changes, expected",
    [
        (
            "model_name_or_path: model\ndataset_name: pairs.jsonl",
            dict(beta=0.2, loss_type=["ipo"], use_peft=True, lora_dropout=0.1),
            dict(task="dpo", beta=0.2, loss_type="ipo", learning_rate=1e-6, global_batch_size=8),
        ),
        (
            "model_name_or_path: model\ndataset_name: prompts.jsonl\nuse_vllm: true\nmax_completion_length: 16",
            dict(reward_funcs=["think_format_reward"], num_generations=4, gradient_accumulation_steps=3),
            dict(task="grpo", global_batch_size=6, num_generations=4),
        ),
        (
            "base_model: model\nrl: dpo\nrl_beta: 0.3\nlearning_rate: 1.0e-6",
            dict(datasets=[dict(path="pairs.jsonl", type="chat_template.default", field_chosen="chosen")]),
            dict(task="dpo", beta=0.3, global_batch_size=1, max_length=512),
        ),
        (
            SOUP,
            dict(task="ipo", data=dict(train="pairs.jsonl", format="dpo"), training=dict(ipo_tau=0.4, dpo_beta=0.1)),
            dict(task="dpo", loss_type="ipo", beta=0.4),
        ),
        (
            SOUP,
            dict(task="grpo", data=dict(train="prompts.jsonl"), training=dict(batch_size=2)),
            dict(task="grpo", beta=0.1, num_generations=4, global_batch_size=2, max_completion_length=256),
        ),
    ],
    ids=["trl dpo", "trl grpo", "axolotl dpo", "soup ipo", "soup grpo"],
)
def test_preferences_and_rewards(text, changes, expected, here):
    assert part_of(planned(config(text, **changes))[0], expected) == expected


def test_rewards_by_trls_names(here):
    found = native("--model_name_or_path", "model", "--reward_funcs", "think_format_reward", "my.rewards.is_short")
    assert found["reward"][0].startswith("regex:") and found["reward"][1:] == ["my/rewards.py:is_short"]
    assert found["task"] == "grpo"
    said = refusal("config", "--model_name_or_path", "model", "--reward_funcs", "accuracy_reward")
    assert "FILE.py:accuracy_reward" in said


@pytest.mark.parametrize(
    "name, keys, method",
    [
        ("rloo.yaml", "reward_funcs: think_format_reward", "RLOO"),
        ("job.yaml", "reward_funcs: think_format_reward\noutput_dir: Qwen-RLOO", "RLOO"),
        ("job.yaml", "reward_funcs: think_format_reward\nnormalize_advantages: true", "RLOO"),
        ("orpo_config.yaml", "beta: 0.1", "ORPO"),
    ],
)
def test_a_file_for_another_of_trls_trainers_is_not_taken_for_grpo_or_dpo(name, keys, method, here):
    assert f"for {method}" in refusal("config", write(Path(name), f"model_name_or_path: model\n{keys}\n"))


@pytest.mark.parametrize(
    "name, keys, expected",
    [
        ("kto_config.yaml", "model_name_or_path: model\nbeta: 0.2\nuse_peft: true", dict(beta=0.2, lora_r=16)),
        ("job.yaml", "model_name_or_path: model\ndesirable_weight: 1.5", dict(desirable_weight=1.5)),
        ("job.yaml", "model_name_or_path: model\nloss_type: kto\ntrain_sampling_strategy: sequential", dict()),
        (
            "job.yaml",
            "base_model: model\nmicro_batch_size: 2\nrl: kto\nrl_beta: 0.2\nkto_desirable_weight: 2\n"
            "kto_undesirable_weight: 3",
            dict(beta=0.2, desirable_weight=2, undesirable_weight=3),
        ),
        ("job.yaml", "base: model\ntask: kto\ntraining:\n  kto_beta: 0.2\n  dpo_beta: 0.4", dict(beta=0.2)),
    ],
    ids=["trl by name", "trl by weight", "trl by loss", "axolotl", "soup"],
)
def test_a_kto_config_becomes_task_kto(name, keys, expected, here):
    found = native(write(Path(name), keys + "\n"))
    assert found.items() >= (expected | dict(task="kto")).items()
    assert not found.keys() & {"shuffle", "lora_dropout", "loss_type"}


def test_a_task_that_is_named_beats_the_files_name(here):
    file = write(Path("rloo.yaml"), "model_name_or_path: model\nreward_funcs: think_format_reward\n")
    assert native(file, task="grpo")["task"] == "grpo"


@pytest.mark.parametrize(
    "text, changes, keys",
    [
        (TRL, dict(neftune_noise_alpha=5, optim="adafactor", report_to=["wandb", "comet_ml"]), None),
        (TRL, dict(push_to_hub=True, hub_token="hf_x", hub_revision="dev"), ["hub_token", "hub_revision"]),
        (AXOLOTL, dict(use_wandb=True, wandb_mode="offline", use_comet=True), ["wandb_mode", "use_comet"]),
        (TRL, dict(label_smoothing_factor=0.1, loss_type="dft", packing_strategy="wrapped", lerning_rate=1), None),
        (TRL, dict(logging_steps="often", use_peft="maybe", max_seq_length=1, lr_scheduler_type="polynomial"), None),
        (TRL, dict(fp16=True), ["bf16", "fp16"]),
        (
            AXOLOTL,
            dict(rl="orpo", relora_steps=150, qat=True, tensor_parallel_size=2, plugins=["a.Spectrum"]),
            None,
        ),
        (AXOLOTL, dict(adapter="qlora", load_in_8bit=True), None),
        (
            AXOLOTL,
            dict(datasets=[dict(path="a/b", split="train+test", train_on_eos="none", roles=dict(user=["gpt"]))]),
            ["datasets[0].split", "datasets[0].train_on_eos", "datasets[0].roles.user"],
        ),
        (
            SOUP,
            dict(task="orpo", training=dict(quantization="gptq", use_galore=True, lora=dict(use_vera=True, rank=3))),
            ["task", "training.quantization", "training.use_galore", "training.lora.use_vera", "training.lora.rank"],
        ),
    ],
    ids=lambda value: "",
)
def test_what_braid_lacks_is_refused_by_key_and_all_at_once(text, changes, keys, here):
    message = refusal("plan", config(text, **changes))
    lines = Path("job.yaml").read_text().splitlines()
    for key in keys or changes:
        place = message.partition(f": {key}")[0].rpartition("job.yaml:")[2]
        assert key.rpartition(".")[2] in lines[int(place) - 1], message


@pytest.mark.parametrize(
    "text, changes, expected",
    [
        (TRL, dict(run_name="a", hub_private_repo=False), dict(report_to=["tensorboard"], push_to_hub=False)),
        (TRL, dict(report_to="WandB", run_name="a"), dict(report_to=["wandb"], run_name="a", push_to_hub=False)),
        (TRL, dict(push_to_hub=True), dict(report_to=["tensorboard"], push_to_hub=True, hub_model_id="tuned")),
        (AXOLOTL, dict(wandb_project="p", mlflow_tracking_uri="http://127.0.0.1", use_mlflow=False), {}),
        (AXOLOTL, dict(use_wandb=True, use_mlflow=True), dict(report_to=["wandb", "mlflow"])),
        (AXOLOTL, dict(hub_model_id="a/b"), dict(push_to_hub=True, hub_model_id="a/b")),
    ],
    ids=lambda value: "",
)
def test_only_a_key_that_asks_for_it_sends_anything(text, changes, expected, here):
    options = yaml.safe_load(braid("config", config(text, **changes)).stdout)
    assert options.get("hub_private_repo", True)
    sharing = dict(report_to=None, run_name=None, push_to_hub=None, hub_model_id=None)
    assert {name: options.get(name) or None for name in sharing} == {
        name: expected.get(name) or None for name in sharing
    }


def leaves(fields, path=""):
    for name, value in fields.items():
        if isinstance(value, dict) and name in ("data", "training", "lora", "special_tokens"):
            yield from leaves(value, f"{path}{name}.")
        elif value is not None:
            yield path + name


@pytest.mark.parametrize("text", [TRL, AXOLOTL, SOUP], ids=["trl", "axolotl", "soup"])
def test_no_key_is_silently_ignored(text, here):
    result = braid("config", config(text), sources=True)
    words = {word.rstrip(":,") for word in (result.stdout + result.stderr).split()}
    assert set(leaves(yaml.safe_load(text))) - words == set()


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "text, changes",
    [
        (
            TRL,
            dict(
                max_seq_length=9,
                max_grad_norm=1e-12,
                dataset_name="chats.jsonl",
                evaluation_strategy="no",
                bf16=False,
                torch_dtype="auto",
            ),
        ),
        (
            AXOLOTL,
            dict(
                sequence_len=9,
                excess_length_strategy="truncate",
                max_grad_norm=1e-12,
                train_on_inputs=True,
                optimizer="adamw_torch",
            ),
        ),
        (
            SOUP,
            dict(
                data=dict(max_length=9, train_on_prompt=True),
                training=dict(max_grad_norm=1e-12, batch_size=2, lora=dict(r=0), quantization="none"),
            ),
        ),
    ],
    ids=["trl", "axolotl", "soup"],
)
def test_the_length_and_the_clipping_take_effect(text, changes, here):
    """With gradients clipped far below Adam's epsilon, the weights do not move."""
    flags = dict(max_steps=2, global_batch_size=100, val_split=0, warmup_steps=0, learning_rate=0.01, weight_decay=0)
    braid("train", config(text, **changes), **flags)
    first, second = metrics(Path("out"))
    assert first["tokens"] == 9 * (25 if text is AXOLOTL else 20)
    assert second["loss"] == pytest.approx(first["loss"], rel=1e-4)
    braid("train", "job.yaml", **flags, max_grad_norm=1, output_dir="free")
    assert column(metrics(Path("free")), "loss")[1] < 0.9 * first["loss"]


def test_a_packed_batch_becomes_rows_and_says_so(here):
    rows = [
        json.loads(line) for line in braid("data", model="model", data="chats.jsonl", json=True).stdout.splitlines()
    ]
    count = round(2 * 100 * len(rows) / sum(len(row["input_ids"]) for row in rows))
    job = config(TRL, packing=True, max_seq_length=100, gradient_accumulation_steps=1, max_steps=1)
    shown = braid("train", job, precision="fp32").stderr
    assert f"global_batch_size is {count}: with packing, a step has 2 sequences of 100 tokens" in shown
    assert json.loads(Path("out/run.json").read_text())["options"]["global_batch_size"] == count > 2
    assert shown.count("ignored, because every step is logged") == 1
    assert "already finished" in braid("train", job, precision="fp32", ranks=2).stderr


def test_flags_beat_another_tools_file_in_any_spelling(here):
    found = native(
        config(TRL),
        "--use_peft",
        "--lora-r=2",
        "--bf16",
        "false",
        "--torch_dtype",
        "float32",
        global_batch_size=3,
        warmup_steps=5,
        val_split=0.2,
        max_length=77,
    )
    expected = dict(lora_r=2, lora_alpha=32, precision="fp32", global_batch_size=3, warmup_steps=5, max_length=77)
    assert part_of(found, expected) == expected
    assert not found.keys() & {"per_device_train_batch_size", "warmup_ratio", "eval_data"}
    assert native(config(AXOLOTL), micro_batch_size=5)["per_device_train_batch_size"] == 5
    assert "quantize" not in native(config(SOUP), lora_r=0)


@pytest.mark.parametrize(
    "words, expected",
    [
        (
            "--dataset chats.jsonl org/set:part --torch_dtype bfloat16",
            dict(data=["chats.jsonl", "hf://datasets/org/set/part::train"], precision="bf16"),
        ),
        (
            "--dataset chats.jsonl#5 --train_type lora --lora_rank 4",
            dict(data=["chats.jsonl"], max_samples=5, lora_r=4, lora_alpha=32),
        ),
        (
            "--gradient_checkpointing true --use_flash_ckpt true --save_steps 20",
            dict(recompute=True, snapshot_steps=20, save_steps=20),
        ),
        ("--use_cce true --use_liger_kernel --elastic --logging_steps 5 --yes", {}),
        (
            "--model_name_or_path m --dataset_name org/set --bf16",
            dict(model="m", data=["hf://datasets/org/set::train"], precision="bf16"),
        ),
        (
            "--activation_checkpointing --packing --resume_from_checkpoint at",
            dict(recompute=True, packing=True, resume="at"),
        ),
        ("--fsdp full_shard --gpus 2", dict(zero=3, gpus=2)),
        ("--fsdp shard_grad", dict(zero=2)),
        ("--fsdp full_offload", dict(zero=3, offload_params="host", offload_optimizer="host")),
        ("--fsdp hybrid_shard auto_wrap --hardware 2x4xH100", dict(zero=3, shard_size=4)),
        ("--use_peft --load_in_4bit", Q_AND_V | dict(lora_r=16, lora_alpha=32, quantize="nf4")),
    ],
)
def test_other_tools_flags(words, expected, here):
    assert native(*words.split()) == expected


def test_flags_that_disagree_or_do_nothing_are_named(here):
    message = refusal("plan", "--model", "a", "--model_name_or_path", "b", "--bf16", "--precision", "fp32")
    assert "--model_name_or_path: makes model" in message and "--bf16: makes precision" in message
    assert "ignored, because the head never holds all logits" in braid("config", "--use_cce").stderr
    assert "ignored, because Braid has one engine: --backend" in refusal("serve", "--backend", "mii")
    assert "no such option" in refusal("eval", "--use_peft")


def test_soups_compile_is_full_sharding_and_its_pipeline_is_one(here):
    job = config(SOUP, training=dict(use_fsdp2_compile=True))
    assert part_of(native(job, gpus=2), ["zero", "kernels"]) == dict(zero=3, kernels="auto")
    assert "training.use_fsdp2_compile makes it 3" in refusal("config", job, deepspeed="zero2")
    assert native(config(SOUP, training=dict(parallelism="pipeline", pipeline_stages=2)))["pipeline_stages"] == 2
    assert native(config(SOUP, training=dict(moe_lora=True)))["lora_target_modules"] == ["all-linear"]


def test_each_value_is_shown_with_its_source(here):
    lines = braid("config", config(SOUP), "--max_length", "99", sources=True).stdout.splitlines()
    assert {
        "learning_rate: 1.0e-05  # job.yaml:9: training.lr",
        "max_length: 99  # --max-length",
        'quantize: "nf4"  # Soup\'s default',
        "global_batch_size: 32  # default",
    } <= set(lines)


def test_a_file_of_braids_own_options_stays_braids_unless_told(here):
    job = write(Path("job.yaml"), "base_model: model\nmax_steps: 3")
    assert native(job) == dict(base_model="model", max_steps=3)
    assert part_of(native(job, config_format="axolotl"), ["model", "max_length"]) == dict(model="model", max_length=512)


@pytest.mark.parametrize("name, zero", dict(fsdp1=3, fsdp2=3, multi_gpu=0, zero1=1, zero2=2, zero3=3).items())
def test_trls_files_for_accelerate(name, zero, here):
    path = Path(trl.__file__).with_name("accelerate_configs") / f"{name}.yaml"
    options, _ = planned(config(TRL, gradient_accumulation_steps=1), accelerate_config=path, hardware="8xH100")
    assert (options["zero"], options["ranks"], options["global_batch_size"], options["recompute"]) == (
        zero,
        8,
        16,
        True,
    )
    assert native(accelerate_config=name)["zero"] == zero


@pytest.mark.parametrize(
    "words, expected",
    [
        ("--max_steps -1 --eval_strategy no --eval_steps 100", dict(max_steps="auto", eval_steps=None)),
        ("--lr_scheduler_type constant --warmup_ratio 0.03", dict(warmup_ratio=None)),
        ("--save_strategy epoch --save_steps 50", dict(save_steps="epoch")),
        ("--task dpo --use_peft --lora_dropout 0.05", dict(lora_r=16, lora_dropout=None)),
        ("--num_processes 16 --num_machines 2", dict(ranks=8, nnodes=2)),
        ("--reward numeric --beta 0.04", dict(task="grpo")),
        ("--system {name} --system_prompt {name}", dict(system_prompt="{name}")),
        ("--system_prompt --like_a.yml", dict(system_prompt="--like_a.yml")),
    ],
)
def test_trls_flags_pass_as_its_keys_do(words, expected, here):
    assert part_of(native(*words.split(), "-c", config(TRL)), expected) == expected


def test_trls_precision_and_ranks_combined_with_accelerates(here):
    job = write(Path("job.yaml"), "model_name_or_path: model\ndtype: float32\nbeta:\nreward_funcs:\nnum_processes: 7")
    other = write(Path("a.yaml"), "distributed_type: MULTI_GPU\nnum_processes: 8\nmixed_precision: 'no'")
    expected = dict(task=None, precision="bf16", ranks=7)
    assert part_of(native(job, accelerate_config=other), expected) == expected
    assert (
        native(accelerate_config=Path(trl.__file__).with_name("accelerate_configs") / "single_gpu.yaml")["ranks"] == 1
    )
    assert "packing needs a length" in refusal(
        "config", write(job, "model_name_or_path: m\nmax_length:\npacking: true")
    )


def test_ms_swifts_defaults_come_when_they_are_asked_for(here):
    words = ["--model", "model", "--dataset", "chats.jsonl", "--per_device_train_batch_size", "3", "--eval_steps", "50"]
    assert "--config-format swift" in braid("config", *words).stderr
    expected = dict(lora_r=8, lora_alpha=32, learning_rate=1e-4, adam_beta2=0.95, global_batch_size=18)
    assert part_of(planned(*words, config_format="swift")[0], expected) == expected
    assert native(*words, config_format="swift", tuner_type="full", lora_rank=8)["learning_rate"] == 1e-5
    assert "--dataset: needs a value" in refusal("config", "--dataset")


@pytest.mark.parametrize(
    "text, as_text",
    [
        ("model_name_or_path: model\ndataset_name: both.jsonl\ndataset_text_field: text", True),
        ("base_model: model\ndatasets: [{path: both.jsonl, type: completion}]", True),
        ("base: model\ndata: {train: both.jsonl, format: alpaca, val_split: 0}", False),
    ],
)
def test_a_config_says_which_shape_its_rows_have(text, as_text, here):
    write_rows(Path("both.jsonl"), [dict(instruction="a", input="a", output="a", text="a")])
    assert (" 2 tokens, " in planned(write(Path("job.yaml"), text))[1]) == as_text


def test_axolotls_slices_tokens_and_kernel_plugins(here):
    datasets = [dict(path="splits", split="train[:20%]"), dict(path="chats.jsonl", split="train[-3:]")]
    changes = dict(tokens=["<a>"], special_tokens=dict(additional_special_tokens=["<b>"]), use_scattermoe=True)
    options, shown = planned(config(AXOLOTL, datasets=datasets, plugins=["kernels.KernelsPlugin"], **changes))
    assert options["data"] == ["splits::train[:20%]", "chats.jsonl::[-3:]"] and "7 rows read" in shown
    assert sorted(options["add_tokens"]) == ["<a>", "<b>"]


def test_axolotls_types_of_pairs_name_a_template(here):
    text = "base_model: model\nrl: dpo\ndatasets: [{path: pairs.jsonl, type: chatml.intel}]"
    expected = dict(task="dpo", chat_template="chatml", prompt_format="auto")
    assert part_of(planned(write(Path("job.yaml"), text))[0], expected) == expected


def test_ms_swifts_rlhf_type_counts_and_names(here):
    words = ["--config-format", "swift", "--model", "model", "--model_author", "me", "--model_name", "mine"]
    options, shown = planned(*words, "--dataset", "chats.jsonl#3", "splits#4")
    assert options["data"] == ["chats.jsonl::[:3]", "splits::train[:4]"] and "7 rows read" in shown
    write(Path("self-cognition.jsonl"), '{"query": "Who are you?", "response": "{{NAME}}, by {{AUTHOR}}."}\n')
    options, _ = planned(*words, "--dataset", "self-cognition.jsonl")
    assert options["placeholders"] == {"{{AUTHOR}}": "me", "{{NAME}}": "mine"}
    assert "give one name" in refusal("config", *words, "小黄", "--dataset", "self-cognition.jsonl")
    options = native(*words, rlhf_type="grpo", dataset="prompts.jsonl", reward="numeric", per_device_train_batch_size=8)
    expected = dict(task="grpo", beta=0.04, loss_type="grpo", temperature=0.9)
    assert part_of(options, expected) == expected


LLAMA_FACTORY = """
model_name_or_path: model
stage: sft
do_train: true
finetuning_type: lora
lora_rank: 4
lora_target: all
dataset: chats, renamed
dataset_dir: .
template: chatml
cutoff_len: 100
max_samples: 6
overwrite_cache: true
plot_loss: true
report_to: none
per_device_train_batch_size: 1
gradient_accumulation_steps: 2
val_size: 2
resume_from_checkpoint: null
"""


def test_llama_factorys_files(here):
    write_rows(Path("renamed.jsonl"), [dict(frage="Add 1 and 2", antwort="3")] * 4)
    tags = dict(role_tag="role", content_tag="content", user_tag="user", assistant_tag="assistant")
    known = dict(
        chats=dict(file_name="chats.jsonl", formatting="sharegpt", columns=dict(messages="messages"), tags=tags),
        renamed=dict(file_name="renamed.jsonl", columns=dict(prompt="frage", response="antwort")),
        pairs=dict(file_name="pairs.jsonl", ranking=True),
        swapped=dict(file_name="chats.jsonl", tags=dict(user_tag="gpt")),
    )
    write(Path("dataset_info.json"), known)
    options, shown = planned(config(LLAMA_FACTORY))
    expected = dict(lora_r=4, lora_alpha=8, lora_target_modules=LINEAR, max_length=100, learning_rate=5e-5, val_split=2)
    assert part_of(options, expected) == expected and "10 rows read" in shown
    assert planned(config(LLAMA_FACTORY, finetuning_type="full"))[0]["lora_r"] == 0
    options, _ = planned(config(LLAMA_FACTORY, stage="dpo", dataset="pairs", pref_beta=0.2, pref_loss="sigmoid"))
    assert (options["task"], options["beta"]) == ("dpo", 0.2)
    sees = dict(template="qwen3_vl_nothink", image_max_pixels=9999, freeze_vision_tower=False)
    assert "freeze both or neither" in refusal("config", config(LLAMA_FACTORY, **sees))
    expected = dict(max_pixels=9999, train_vision=True, chat_template="qwen3")
    assert part_of(native(config(LLAMA_FACTORY, **sees, freeze_multi_modal_projector=False)), expected) == expected
    said = refusal("config", config(LLAMA_FACTORY, stage="ppo", dataset="swapped,absent", use_galore=True))
    assert all(words in said for words in ("stage: is", "user_tag", "has no dataset absent", "use_galore"))
