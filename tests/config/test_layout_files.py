"""DeepSpeed's JSON and Accelerate's YAML, read and written."""

import json
from types import SimpleNamespace

import pytest
import yaml
from accelerate.commands.config.config_args import load_config_from_file
from accelerate.commands.launch import _validate_launch_command, launch_command_parser
from accelerate.utils import FullyShardedDataParallelPlugin, prepare_multi_gpu_env
from deepspeed.runtime.config import DeepSpeedConfig
from pytest import approx
from transformers import AutoConfig, TrainingArguments
from transformers.integrations.deepspeed import HfTrainerDeepSpeedConfig

from tests.config.support import chats, native, planned, run_python, write, write_splits, write_yaml
from tests.support.models import load_model
from tests.support.oracle import column, metrics
from tests.support.programs import braid, refusal
from tests.support.tasks import make_policy

HOST = dict(offload_optimizer="host", offload_params="host")
DISK = dict(offload_optimizer="disk", offload_params="disk", offload_dir="/nvme")
PLUS_PLUS = dict(zero=3, zero_quantized_weights=True, zero_quantized_gradients=True, zero_hpz_partition_size=8)
FP32 = dict(precision="fp32")
FSDP = dict(compute_environment="LOCAL_MACHINE", distributed_type="FSDP", num_processes=8, num_machines=2)
NODES = dict(ranks=4, nnodes=2)


@pytest.mark.parametrize(
    "name, expected",
    [
        ("zero0", dict(zero=0)),
        ("zero1", dict(zero=1)),
        ("ZeRO2", dict(zero=2)),
        ("zero2_offload", dict(zero=2, offload_optimizer="host")),
        ("zero3-offload", dict(zero=3) | HOST),
        ("zero++", PLUS_PLUS),
        ("zero_pp", PLUS_PLUS),
    ],
)
def test_presets(name, expected):
    assert native(deepspeed=name, hardware="16xH100") == expected


@pytest.mark.parametrize(
    "fields, expected",
    [
        ({}, dict(zero=0) | FP32),
        (
            {
                "bf16": {"enabled": "auto"},
                "gradient_clipping": "auto",
                "zero_optimization": {"stage": 2, "cpu_offload": True},
            },
            dict(zero=2, offload_optimizer="host"),
        ),
        (
            {
                "fp16": {"enabled": True, "hysteresis": 2},
                "zero_optimization": {"stage": 2, "offload_param": {"device": "cpu"}},
            },
            dict(zero=2, precision="fp16"),
        ),
        (
            {
                "zero_optimization": {
                    "offload_param": {"device": "nvme", "nvme_path": "/nvme", "buffer_count": 5},
                    "offload_optimizer": {"device": "nvme", "nvme_path": "/nvme"},
                    "stage": 3e0,
                    "stage3_gather_fp16_weights_on_model_save": True,
                    "max_live_parameters": 0,
                    "mics_shard_size": 2,
                },
                "aio": {"thread_count": 1, "block_size": 1048576},
                "nebula": {"enabled": True},
                "amp": {"enabled": False},
                "elasticity": {"enabled": False},
                "compression_training": {"weight_quantization": {"shared_parameters": {"enabled": False}}},
                "data_types": {"grad_accum_dtype": "bf16"},
                "bfloat16": {"enabled": True},
            },
            dict(zero=3, shard_size=2, precision="bf16", grad_accum_dtype="bf16") | DISK,
        ),
        ({"train_batch_size": 24, "train_micro_batch_size_per_gpu": 2}, dict(zero=0, global_batch_size=24) | FP32),
        (
            {"gradient_accumulation_steps": 3, "train_micro_batch_size_per_gpu": 2},
            dict(zero=0, gradient_accumulation_steps=3, per_device_train_batch_size=2) | FP32,
        ),
        (
            {"optimizer": {"type": "adam", "params": {"betas": [0.8, 0.9], "eps": 1e-6, "weight_decay": "auto"}}},
            dict(
                zero=0,
                learning_rate=1e-3,
                adam_beta1=0.8,
                adam_beta2=0.9,
                adam_epsilon=1e-6,
                decay_norms_and_biases=True,
            )
            | FP32,
        ),
    ],
    ids=lambda value: "",
)
def test_deepspeeds_keys(fields, expected, tmp_path):
    assert native(deepspeed=write(tmp_path / "ds.json", fields), ranks=4) == expected | dict(ranks=4)


def test_all_that_is_wrong_with_deepspeeds_file_is_listed_together(tmp_path):
    fields = {
        "gradient_clipping": 0.5,
        "train_batch_size": 64,
        "bf16": {"enabled": False},
        "optimizer": {"type": "Lamb", "params": {"lr": 1e-3}},
        "zero_optimization": {"stage": 2, "reduce_bucket_size": -1, "overlap_comm": "often", "overlap_com": True},
        "compression_training": {"sparse_pruning": {"shared_parameters": {"enabled": True}}},
    }
    path = write(tmp_path / "ds.json", fields)
    flags = dict(max_grad_norm=1, precision="bf16", learning_rate=2e-3, zero=3, per_device_train_batch_size=2)
    message = refusal("config", deepspeed=path, **flags, gradient_accumulation_steps=2, ranks=2)
    for part in (
        f"{path}:2: gradient_clipping: makes max_grad_norm 0.5, but --max-grad-norm makes it 1.0",
        "train_batch_size: a batch of 64 is not 2 a device x 2 accumulation steps x 2 ranks",
        "bf16.enabled: is false, but --precision makes precision bf16",
        'optimizer.type: is "Lamb"',
        "optimizer.params.lr: makes learning_rate",
        "zero_optimization.stage: makes zero 2",
        "reduce_bucket_size: must be a number",
        "overlap_comm: must be true or false",
        "overlap_com: Braid knows no such key of DeepSpeed",
        "compression_training: Braid does not implement",
    ):
        assert part in message


@pytest.mark.parametrize(
    "text, message",
    [
        ('{"train_batch_size": 10, "train_micro_batch_size_per_gpu": 4}', "a batch of 10 is not 4 a device"),
        ('{"zero_optimization": {"stage": 4}}', "zero must be below 4"),
        ('{"zero_optimization": 2}', "must be a section"),
        ('{"steps_per_print": 1,\n"steps_per_print": 2}', "ds.json:2: steps_per_print is set twice"),
        ('{"steps_per_print": 1,\n}', "line 2"),
        ('{"elasticity": {"enabled": true}}', "set global_batch_size"),
        ('{"scheduler": {"type": "OneCycle"}}', "scheduler.type"),
        ("[]", "must hold a JSON object"),
    ],
)
def test_a_bad_file_for_deepspeed(text, message, tmp_path):
    assert message in refusal("config", deepspeed=write(tmp_path / "ds.json", text))


def test_a_name_that_is_no_file_lists_the_presets():
    assert "zero4 is neither a file nor one of zero0" in refusal("config", deepspeed="zero4")


def test_a_total_batch_counts_completions_under_grpo(tmp_path):
    path = write(tmp_path / "ds.json", dict(train_batch_size=32))
    shown = braid("config", deepspeed=path, task="grpo", reward="json", ranks=2, sources=True).stdout
    assert yaml.safe_load(shown)["global_batch_size"] == 4


@pytest.mark.parametrize("place", ["flag", "deepspeed", "accelerate"])
def test_clipping_takes_effect_wherever_it_is_set(place, job, tmp_path):
    """With gradients clipped far below Adam's epsilon, the weights do not move."""
    path = write(tmp_path / "ds.json", dict(gradient_clipping=1e-12) if place == "deepspeed" else {})
    options = dict(deepspeed=path, max_grad_norm=1e-12 if place == "flag" else None)
    if place == "accelerate":
        section = dict(gradient_clipping=1e-12, zero_stage=1, zero3_init_flag=False)
        options = dict(
            accelerate_config=write_yaml(tmp_path / "a.yaml", distributed_type="DEEPSPEED", deepspeed_config=section)
        )
    braid("train", **job | dict(global_batch_size=11), **options, max_steps=2)
    first, second = column(metrics(job["output_dir"]), "loss")
    assert second == approx(first, rel=1e-5)


@pytest.mark.parametrize(
    "section, expected",
    [
        (dict(fsdp_sharding_strategy=1, fsdp_backward_prefetch_policy="BACKWARD_PRE"), dict(zero=3)),
        (dict(fsdp_sharding_strategy="SHARD_GRAD_OP", fsdp_offload_params=True), dict(zero=2) | HOST),
        (dict(fsdp_sharding_strategy="NO_SHARD", fsdp_forward_prefetch=None), dict(zero=0)),
        (dict(fsdp_version=1, fsdp_reshard_after_forward="HYBRID_SHARD"), dict(zero=3, shard_size=4)),
        (dict(fsdp_sharding_strategy=5), dict(zero=2, shard_size=4)),
        (
            dict(fsdp_version=2, fsdp_reshard_after_forward=False, fsdp_activation_checkpointing=True),
            dict(zero=2, recompute=True),
        ),
    ],
    ids=lambda value: "",
)
def test_fsdps_keys(section, expected, tmp_path):
    path = write_yaml(tmp_path / "a.yaml", **FSDP, mixed_precision="no", fsdp_config=section)
    assert native("--accelerate-config", path) == expected | NODES | FP32


def test_flags_override_accelerates_file_and_a_config_must_agree_with_it(tmp_path):
    ds = write(tmp_path / "ds.json", dict(zero_optimization=dict(stage=3), bf16=dict(enabled="auto")))
    fields = dict(distributed_type="DEEPSPEED", num_processes=8, mixed_precision="fp16", gpu_ids="all")
    path = write_yaml(tmp_path / "a.yaml", **fields, deepspeed_config=dict(deepspeed_config_file=ds))
    assert native(accelerate_config=path, gpus=2, precision="bf16") == dict(zero=3, gpus=2, precision="bf16")
    config = write_yaml(tmp_path / "job.yaml", precision="bf16", ranks=2)
    message = refusal("config", "--accelerate-config", path, config)
    assert "mixed_precision: makes precision" in message and "num_processes: makes ranks 8" in message


def test_a_bad_file_for_accelerate(tmp_path):
    section = dict(
        fsdp_version=2, fsdp_reshard_after_forward="FULL_SHARD", fsdp_offload_param=True, fsdp_min_num_params="x"
    )
    path = write_yaml(tmp_path / "a.yaml", **FSDP | dict(num_processes=7), gpu_ids="2,3", fsdp_config=section)
    message = refusal("config", accelerate_config=path)
    assert all(f"{key}: " in message for key in ["num_processes", "gpu_ids", *list(section)[1:]])


def test_a_printed_launch_needs_neither_file(job, tmp_path):
    words = braid("train", **job, deepspeed="zero2", print_launch="torchrun", ranks=2).stdout
    assert "--zero 2" in words and "--deepspeed" not in words


def written(path, to, **options):
    return write(path, braid("config", to=to, **options).stdout)


@pytest.mark.parametrize(
    "options",
    [
        dict(zero=0, precision="fp32"),
        dict(zero=1, precision="fp16", offload_optimizer="host"),
        dict(zero=2, precision="bf16", grad_accum_dtype="bf16", offload_optimizer="none"),
        dict(zero=3) | HOST,
        dict(zero=3) | DISK,
        PLUS_PLUS,
        dict(
            zero=2,
            lr_scheduler_type="deepspeed_warmup_decay",
            lr_scheduler_kwargs=dict(warmup_type="linear"),
            decay_norms_and_biases=True,
        ),
    ],
    ids=lambda value: "",
)
def test_deepspeed_loads_what_is_written_and_braid_reads_it_back(options, tiny_model, tmp_path):
    path = written(tmp_path / "ds.json", "deepspeed", **options)
    assert native(deepspeed=path) == options

    by_trainer = HfTrainerDeepSpeedConfig(str(path))
    precision = options.get("precision", "fp32")
    arguments = TrainingArguments(tmp_path, use_cpu=True, bf16=precision == "bf16", fp16=precision == "fp16")
    by_trainer.trainer_config_process(arguments)
    by_trainer.trainer_config_finalize(arguments, SimpleNamespace(config=AutoConfig.from_pretrained(tiny_model)), 10)
    loaded = DeepSpeedConfig(by_trainer.config, SimpleNamespace(get_data_parallel_world_size=lambda: 1))
    zero = loaded.zero_config
    assert (zero.stage, loaded.bfloat16_config.enabled) == (options["zero"], precision == "bf16")
    assert zero.zero_hpz_partition_size == options.get("zero_hpz_partition_size", 1)
    assert zero.zero_quantized_weights == zero.zero_quantized_gradients == (options is PLUS_PLUS)
    for name, section in dict(offload_optimizer=zero.offload_optimizer, offload_params=zero.offload_param).items():
        device = {"host": "cpu", "disk": "nvme"}.get(options.get(name), "none")
        assert (section.device if section else "none") == device


@pytest.mark.slow
def test_deepspeed_trains_a_step_with_what_is_written(tmp_path):
    flags = dict(
        model_name_or_path=make_policy(tmp_path / "model"),
        dataset_name=write_splits(tmp_path / "rows", chats(8), chats(1)),
    )
    flags |= dict(deepspeed=written(tmp_path / "ds.json", "deepspeed", zero=3, precision="fp32"), max_steps=1)
    config = write_yaml(tmp_path / "sft.yaml", **flags, use_cpu=False, bf16=False, logging_steps=1)
    run_python("-m", "trl.scripts.sft", "--config", config, "--output_dir", "theirs", cwd=tmp_path)
    braid("train", config, output_dir="ours", cwd=tmp_path)
    assert list(tmp_path.glob("theirs/checkpoint-1/global_step1/*zero_pp_rank_0*"))
    theirs = json.loads((tmp_path / "theirs/checkpoint-1/trainer_state.json").read_text())["log_history"][0]
    assert metrics(tmp_path / "ours")[0]["loss"] == approx(theirs["loss"], rel=1e-4)


@pytest.mark.parametrize(
    "options, kind, strategy",
    [
        (dict(zero=0, precision="fp16"), "MULTI_GPU", None),
        (dict(zero=1, precision="bf16"), "DEEPSPEED", None),
        (dict(zero=2, precision="fp32"), "FSDP", False),
        (dict(zero=2, precision="bf16", offload_optimizer="host"), "DEEPSPEED", None),
        (dict(zero=3, precision="bf16", recompute=True) | HOST, "FSDP", True),
        (dict(zero=3, precision="bf16") | DISK, "DEEPSPEED", None),
        (dict(zero=3, precision="bf16", shard_size=4), "FSDP", "HYBRID_SHARD"),
        (dict(zero=2, precision="bf16", shard_size=4), "FSDP", "_HYBRID_SHARD_ZERO2"),
    ],
    ids=lambda value: "",
)
def test_accelerate_loads_what_is_written_and_braid_reads_it_back(
    options, kind, strategy, tiny_model, tmp_path, monkeypatch
):
    options = options | NODES | dict(node_rank=1, master_addr="head", master_port=29400)
    path = written(tmp_path / "a.yaml", "accelerate", model=tiny_model, **options)
    assert native(accelerate_config=path) == options
    assert load_config_from_file(str(path)).distributed_type == kind

    arguments = _validate_launch_command(launch_command_parser().parse_args(["--config_file", str(path), "job.py"]))[0]
    assert (arguments.num_processes, arguments.num_machines, arguments.machine_rank) == (8, 2, 1)
    if kind == "DEEPSPEED":
        assert arguments.zero_stage == options["zero"]
    if kind != "FSDP":
        return
    for name, value in prepare_multi_gpu_env(arguments).items():
        monkeypatch.setenv(name, value)
    plugin = FullyShardedDataParallelPlugin(sync_module_states=False, cpu_ram_efficient_loading=False)
    assert (plugin.sharding_strategy.name if plugin.fsdp_version == 1 else plugin.reshard_after_forward) == strategy
    assert plugin.transformer_cls_names_to_wrap == list(load_model(tiny_model)._no_split_modules)
    assert plugin.activation_checkpointing == ("recompute" in options)


def test_one_process_is_not_distributed(tiny_model, tmp_path):
    path = written(tmp_path / "a.yaml", "accelerate", model=tiny_model, zero=3)
    loaded = load_config_from_file(str(path))
    assert (loaded.distributed_type, loaded.num_processes, loaded.fsdp_config) == ("NO", 1, {})


@pytest.mark.parametrize(
    "to, options",
    [
        ("deepspeed", dict(pipeline_stages=2, sequence_parallel=2, quantize="nf4", cce_filter=True, tiled_mlp=True)),
        ("deepspeed", dict(shard_size=2, optimizer_state_dtype="int8", offload_activations="host", recompute=True)),
        ("deepspeed", dict(offload_params="host", zero_quantized_weights=True)),
        ("accelerate", dict(zero_quantized_gradients=True, shard_size=2, fp8_gemm=True, grad_accum_dtype="bf16")),
    ],
)
def test_what_a_format_cannot_express_is_named(to, options):
    message = refusal("config", to=to, zero=2, hardware="8xH100", **options)
    assert all(f"a file for {to} cannot express {name} " in message for name in options)


def test_a_recipes_other_settings_are_a_warning_and_the_planner_chooses_an_open_stage():
    result = braid("config", recipe="qwen3-32b-zeropp", to="deepspeed")
    assert json.loads(result.stdout)["zero_optimization"]["zero_hpz_partition_size"] == 8
    assert "cannot express quantize" in result.stderr

    def stage(recipe, hardware):
        found = yaml.safe_load(braid("config", recipe=recipe, hardware=hardware, to="accelerate", zero="auto").stdout)
        return found["distributed_type"], found.get("fsdp_config", {}).get("fsdp_transformer_layer_cls_to_wrap")

    assert stage("qwen3-8b-full", "8xH100") == ("FSDP", "Qwen3DecoderLayer")
    assert stage("qwen3-0.6b-lora", "2xH100")[0] in ("MULTI_GPU", "FSDP")


@pytest.mark.parametrize("words", [["config", "--to", "deepspeed"], ["config", "--to", "accelerate"], ["plan"]])
def test_part_of_an_mi300x_mesh_is_not_sharded_over(words, tiny_model):
    job = dict(model=tiny_model, zero=3)
    assert "only 3 of each GPU's 7 links" in refusal(*words, **job, hardware="4xMI300X")
    braid(*words, **job, hardware="8xMI300X")
    braid(*words, **job | dict(zero=0), hardware="4xMI300X")
    shown = braid(*words, **job, hardware="4xMI300X", allow_partial_xgmi=True).stderr
    assert "NCCL_MIN_NCHANNELS=32" in shown or words == ["plan"]


def test_a_plans_options_stand_without_the_other_files(job):
    assert not planned(**job, deepspeed="zero1")[0].keys() & {"deepspeed", "accelerate_config", "config_format"}
