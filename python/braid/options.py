"""The keyword arguments of each function, for type checkers and editors. docs/options.md says what each means.

`braid python-types` prints this file from the table in src/config/option_table.cpp. None leaves an option unset.
"""

from typing import Literal, TypedDict

from braid._types import Data, Environment, Functions, Images, JsonObject, Text, Words


class SessionOptions(TypedDict, total=False):
    model: Text | None
    base_model: Text | None
    model_revision: Text | None
    model_overrides: JsonObject | None
    init: Literal["pretrained", "random"] | None
    seed: int | None
    columns: JsonObject | None
    prompt_template: Text | None
    answer_template: Text | None
    placeholders: JsonObject | None
    row_shapes: Words | None
    max_length: int | Literal["auto"] | None
    drop_long_rows: bool | None
    train_on: Literal["assistant", "last", "all"] | None
    completion_only_loss: bool | None
    prompt_format: Literal["auto", "chat", "plain"] | None
    alpaca_prompt: bool | None
    add_tokens: Words | None
    special_tokens: JsonObject | None
    chat_template: Text | None
    chat_template_kwargs: JsonObject | None
    system_prompt: str | None
    global_batch_size: int | Literal["auto"] | None
    learning_rate: float | Literal["auto"] | None
    weight_decay: float | None
    decay_norms_and_biases: bool | None
    max_grad_norm: float | None
    adam_beta1: float | None
    adam_beta2: float | None
    adam_epsilon: float | None
    lora_r: int | None
    lora_alpha: float | Literal["auto"] | None
    lora_dropout: float | None
    lora_target_modules: Words | None
    lora_target_parameters: Words | None
    modules_to_save: Words | None
    use_rslora: bool | None
    use_dora: bool | None
    router_aux_loss_coef: float | Literal["auto"] | None
    router_z_loss_coef: float | None
    moe_bias_update_rate: float | None
    moe_capacity_factor: float | Literal["auto"] | None
    moe_drop_policy: Literal["probs", "position"] | None
    device: Text | None
    precision: Literal["auto", "fp32", "bf16", "fp16"] | None
    kernels: Literal["auto", "portable"] | None
    disable_kernels: Words | None
    threads: int | Literal["auto"] | None
    memory_limit: int | str | None
    host_memory_limit: int | str | None
    full_determinism: bool | None
    ranks: int | Literal["auto"] | None
    gpus: int | Literal["auto"] | None
    nnodes: int | Literal["auto"] | None
    node_rank: int | Literal["auto"] | None
    master_addr: Text | None
    master_port: int | Literal["auto"] | None
    allow_partial_xgmi: bool | None
    rendezvous_timeout: int | None
    heartbeat_timeout: int | None
    zero: int | Literal["auto"] | None
    shard_size: int | Literal["auto"] | None
    zero_hpz_partition_size: int | Literal["auto"] | None
    pipeline_stages: int | Literal["auto"] | None
    pipeline_interleave: int | Literal["auto"] | None
    sequence_parallel: int | Literal["auto"] | None
    expert_parallel: int | Literal["auto"] | None
    micro_batch_tokens: int | Literal["auto"] | None
    recompute: bool | Literal["auto"] | None
    recompute_blocks: int | Literal["auto"] | None
    recompute_attention: bool | Literal["auto"] | None
    tiled_mlp: bool | Literal["auto"] | None
    tiled_vocabulary: bool | Literal["auto"] | None
    offload_activations: Literal["auto", "none", "host", "disk"] | None
    offload_optimizer: Literal["auto", "none", "host", "disk"] | None
    offload_params: Literal["auto", "none", "host", "disk"] | None
    offload_dir: Text | None
    max_sequences: int | Literal["auto"] | None
    gather_for_generation: bool | Literal["auto"] | None
    quantize: Literal["none", "nf4", "int8", "fp8"] | None
    grad_accum_dtype: Literal["fp32", "bf16"] | None
    optimizer_state_dtype: Literal["fp32", "bf16", "int8"] | None
    fp8_gemm: bool | None
    int8_gemm: bool | Text | None
    cce_filter: bool | None
    zero_quantized_weights: bool | None
    zero_quantized_gradients: bool | None
    save_dtype: Literal["auto", "fp32", "bf16", "base"] | None


class TrainOptions(SessionOptions, total=False):
    task: Literal["sft", "dpo", "grpo", "kto", "distill"] | None
    output_dir: Text | None
    recipe: Text | None
    data: Data | None
    data_weights: Words | None
    dataset_config: Text | None
    text_unit: Literal["document", "paragraph", "line"] | None
    max_samples: int | Literal["auto"] | None
    shuffle: bool | None
    max_pixels: int | Literal["auto"] | None
    train_vision: bool | None
    skip_bad_rows: bool | None
    per_device_train_batch_size: int | Literal["auto"] | None
    gradient_accumulation_steps: int | Literal["auto"] | None
    packing: bool | None
    num_train_epochs: float | None
    max_steps: int | Literal["auto"] | None
    lr_scheduler_type: str | None
    lr_scheduler_kwargs: JsonObject | None
    warmup_steps: float | Literal["auto"] | None
    warmup_ratio: float | Literal["auto"] | None
    eval_data: Data | None
    val_split: float | None
    eval_steps: float | Literal["epoch"] | None
    eval_on_start: bool | None
    eval_limit: int | Literal["auto"] | None
    eval_generation_config: JsonObject | None
    load_best_model_at_end: bool | None
    early_stopping_patience: int | Literal["auto"] | None
    reward: Functions | None
    reward_weights: Words | None
    num_generations: int | Literal["auto"] | None
    max_completion_length: int | Literal["auto"] | None
    temperature: float | Literal["auto"] | None
    beta: float | Literal["auto"] | None
    loss_type: Literal["sigmoid", "ipo", "dapo", "grpo", "dr_grpo"] | None
    epsilon: float | Literal["auto"] | None
    epsilon_high: float | Literal["auto"] | None
    scale_rewards: bool | Literal["group", "batch", "none", "true", "false"] | None
    num_iterations: int | Literal["auto"] | None
    mask_truncated_completions: bool | None
    importance_sampling_level: Literal["token", "sequence"] | None
    tools: Functions | None
    environment_factory: Environment | None
    max_tool_calling_iterations: int | Literal["auto"] | None
    desirable_weight: float | Literal["auto"] | None
    undesirable_weight: float | Literal["auto"] | None
    teacher_model: Text | None
    teacher_quantize: Literal["none", "nf4", "int8", "fp8"] | None
    distill_on: Literal["student", "data"] | None
    reward_timeout: float | str | None
    tool_timeout: float | str | None
    trace: bool | Text | None
    print_launch: bool | Text | None
    step_timeout: float | str | None
    save_steps: float | Literal["epoch"] | None
    save_interval: float | str | None
    snapshot_steps: int | Literal["auto"] | None
    save_total_limit: int | None
    resume: Text | None
    overwrite_output_dir: bool | None
    max_restarts: int | None
    max_runtime: float | str | None
    report_to: Words | None
    run_name: str | None
    report_timeout: float | str | None
    push_to_hub: bool | None
    hub_model_id: Text | None
    hub_private_repo: bool | None
    config_format: Literal["auto", "braid", "trl", "axolotl", "soup", "swift", "llamafactory"] | None
    deepspeed: Text | None
    accelerate_config: Text | None


class PlanOptions(TrainOptions, total=False):
    hardware: Text | None


class EvaluateOptions(TypedDict, total=False):
    model: Text | None
    base_model: Text | None
    model_revision: Text | None
    model_overrides: JsonObject | None
    init: Literal["pretrained", "random"] | None
    seed: int | None
    data: Data | None
    dataset_config: Text | None
    text_unit: Literal["document", "paragraph", "line"] | None
    columns: JsonObject | None
    prompt_template: Text | None
    answer_template: Text | None
    placeholders: JsonObject | None
    row_shapes: Words | None
    max_samples: int | Literal["auto"] | None
    max_length: int | Literal["auto"] | None
    drop_long_rows: bool | None
    train_on: Literal["assistant", "last", "all"] | None
    completion_only_loss: bool | None
    prompt_format: Literal["auto", "chat", "plain"] | None
    alpaca_prompt: bool | None
    special_tokens: JsonObject | None
    max_pixels: int | Literal["auto"] | None
    chat_template: Text | None
    chat_template_kwargs: JsonObject | None
    system_prompt: str | None
    skip_bad_rows: bool | None
    eval_limit: int | Literal["auto"] | None
    eval_generation_config: JsonObject | None
    reward: Functions | None
    reward_weights: Words | None
    max_completion_length: int | Literal["auto"] | None
    beta: float | Literal["auto"] | None
    tools: Functions | None
    environment_factory: Environment | None
    max_tool_calling_iterations: int | Literal["auto"] | None
    teacher_model: Text | None
    teacher_quantize: Literal["none", "nf4", "int8", "fp8"] | None
    reward_timeout: float | str | None
    tool_timeout: float | str | None
    device: Text | None
    precision: Literal["auto", "fp32", "bf16", "fp16"] | None
    kernels: Literal["auto", "portable"] | None
    disable_kernels: Words | None
    threads: int | Literal["auto"] | None
    full_determinism: bool | None
    micro_batch_tokens: int | Literal["auto"] | None
    max_sequences: int | Literal["auto"] | None
    quantize: Literal["none", "nf4", "int8", "fp8"] | None
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    stop: Words | None
    response_format: JsonObject | None
    per_row: bool | None


class GenerateOptions(TypedDict, total=False):
    model: Text | None
    base_model: Text | None
    model_revision: Text | None
    model_overrides: JsonObject | None
    init: Literal["pretrained", "random"] | None
    seed: int | None
    data: Data | None
    dataset_config: Text | None
    text_unit: Literal["document", "paragraph", "line"] | None
    columns: JsonObject | None
    prompt_template: Text | None
    answer_template: Text | None
    max_samples: int | Literal["auto"] | None
    prompt_format: Literal["auto", "chat", "plain"] | None
    max_pixels: int | Literal["auto"] | None
    chat_template: Text | None
    chat_template_kwargs: JsonObject | None
    system_prompt: str | None
    skip_bad_rows: bool | None
    device: Text | None
    precision: Literal["auto", "fp32", "bf16", "fp16"] | None
    kernels: Literal["auto", "portable"] | None
    disable_kernels: Words | None
    threads: int | Literal["auto"] | None
    full_determinism: bool | None
    pipeline_stages: int | Literal["auto"] | None
    micro_batch_tokens: int | Literal["auto"] | None
    max_sequences: int | Literal["auto"] | None
    quantize: Literal["none", "nf4", "int8", "fp8"] | None
    prompt: str | None
    image: Images | None
    raw_prompt: bool | None
    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    repetition_penalty: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    stop: Words | None
    response_format: JsonObject | None
    cache_tokens: int | Literal["auto"] | None


class ExportOptions(TypedDict, total=False):
    model: Text | None
    base_model: Text | None
    model_revision: Text | None
    model_overrides: JsonObject | None
    output_dir: Text | None
    dataset_config: Text | None
    text_unit: Literal["document", "paragraph", "line"] | None
    columns: JsonObject | None
    prompt_template: Text | None
    answer_template: Text | None
    placeholders: JsonObject | None
    max_samples: int | Literal["auto"] | None
    max_length: int | Literal["auto"] | None
    skip_bad_rows: bool | None
    device: Text | None
    threads: int | Literal["auto"] | None
    overwrite_output_dir: bool | None
    format: Literal["hf", "gguf", "gguf-adapter"] | None
    type: str | None
    check_data: Data | None


class MergeOptions(TypedDict, total=False):
    model: Text | None
    base_model: Text | None
    model_revision: Text | None
    model_overrides: JsonObject | None
    output_dir: Text | None
    quantize: Literal["none", "nf4", "int8", "fp8"] | None
    save_dtype: Literal["auto", "fp32", "bf16", "base"] | None
    overwrite_output_dir: bool | None
