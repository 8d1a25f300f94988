#include "config/option_table.h"

#include "base/specs/dtype.h"
#include "config/tasks.h"

namespace braid::config {
namespace {

constexpr unsigned kAnswers = kGenerate | kChat;
constexpr unsigned kSamples = kAnswers | kEval;
constexpr unsigned kGenerates = kAnswers | kServe;
constexpr unsigned kRunsModel = kTrain | kEval | kGenerates;
constexpr unsigned kReadsData = kTrain | kEval | kData;
constexpr unsigned kOpensModel = kRunsModel | kData | kMerge | kExport;

Allowed at_least(double least) {
  return {.least = least};
}
Allowed fraction() {
  return {.below = 1};
}
Allowed one_of(std::vector<std::string> choices) {
  return {.choices = std::move(choices)};
}

std::vector<std::string> task_names() {
  std::vector<std::string> names;
  for (const TaskSpec& task : task_table()) names.emplace_back(task.name);
  return names;
}

std::vector<std::string> loss_types_of_all_tasks() {
  std::vector<std::string> names;
  for (const TaskSpec& task : task_table()) names.insert(names.end(), task.loss_types.begin(), task.loss_types.end());
  return names;
}

#define OPTION(name, ...)              \
  Option {                             \
    #name, &Options::name, __VA_ARGS__ \
  }

std::vector<Option> job_options() {
  return {
      OPTION(model, kOpensModel | kDownload | kUpload,
             "A model or a LoRA adapter, as a folder or a Hugging Face Hub name, or a GGUF file. Commands other than "
             "train also take a checkpoint"),
      OPTION(base_model, kOpensModel | kDownload,
             "The base model of an adapter or a checkpoint, instead of the one that it records"),
      OPTION(model_revision, kOpensModel | kDownload,
             "The branch, tag or commit on the Hugging Face Hub, instead of main"),
      OPTION(model_overrides, kOpensModel | kDownload,
             "A JSON object whose fields override those of the model's config.json"),
      OPTION(init, kRunsModel, "How the weights are initialised; random needs only a config",
             one_of({"pretrained", "random"})),
      OPTION(task, kTrain | kData,
             "The training method: supervised fine-tuning on answers, DPO on preference pairs, GRPO on rewards, KTO on "
             "completions that are labelled as desirable or not, or distillation from a teacher",
             one_of(task_names())),
      OPTION(output_dir, kTrain | kMerge | kExport | kMeasure | kReport, "The output folder"),
      OPTION(recipe, kTrain | kRecipes,
             "A built-in config to start from; a config file and flags override it. See braid recipes"),
      OPTION(seed, kRunsModel, "The random seed for data order, weight initialisation, dropout and sampling",
             {.below = 0x1p53}),
  };
}

std::vector<Option> data_options() {
  return {
      OPTION(data, kReadsData | kGenerate,
             "The dataset: a file, a folder, a glob or hf://datasets/OWNER/NAME/GLOB, followed by ::SPLIT to select "
             "one split, or by a slice such as ::train[:20%]. Repeat it for several datasets"),
      OPTION(data_weights, kTrain | kData,
             "A mixing weight for each dataset, which sets its share of the training rows"),
      OPTION(dataset_config, kReadsData | kGenerate | kExport,
             "The subset of a dataset, like the name argument of load_dataset"),
      OPTION(text_unit, kReadsData | kGenerate | kExport, "What counts as one row of a text file",
             one_of({"document", "paragraph", "line"})),
      OPTION(columns, kReadsData | kGenerate | kExport,
             "A JSON object that maps a file's column names to Braid's, or to null to drop a column. Several columns "
             "that map to answer become one JSON answer"),
      OPTION(prompt_template, kReadsData | kGenerate | kExport,
             "A Jinja template that builds each row's prompt from its columns, as in 'Ticket: {{ body }}'"),
      OPTION(answer_template, kReadsData | kGenerate | kExport,
             "A Jinja template that builds each row's answer from its columns"),
      OPTION(placeholders, kReadsData | kExport,
             "A JSON object that maps text in the rows' columns, such as {{NAME}}, to what replaces it"),
      OPTION(row_shapes, kReadsData,
             "Row formats in order of preference, for a row that fits several. Each is named by its first field: "
             "messages, conversations, instruction, question, prompt or text"),
      OPTION(max_samples, kReadsData | kGenerate | kExport, "Read only this many rows of the data", at_least(1)),
      OPTION(max_length, kReadsData | kExport,
             "The maximum sequence length, in tokens. Longer plain text is split into chunks, other rows are "
             "truncated, and a longer prompt for a reward is dropped. If unset, the longest row, up to the model's "
             "context length",
             at_least(2)),
      OPTION(drop_long_rows, kReadsData, "Drop rows that are longer than max_length, instead of truncating them"),
      OPTION(shuffle, kTrain, "Shuffle the rows each epoch; false keeps file order"),
      OPTION(train_on, kReadsData, "Which tokens the loss covers: every assistant turn, the last one, or all tokens",
             one_of({"assistant", "last", "all"})),
      OPTION(completion_only_loss, kReadsData,
             "With train_on all, still mask the prompt of a prompt-completion row out of the loss, as TRL does"),
      OPTION(prompt_format, kReadsData | kGenerates,
             "How a string prompt is formatted: chat makes it a user turn, and plain uses it unchanged. auto is the "
             "format that Braid trained the model with, or else chat if the model has a chat template and the prompt "
             "has no special token",
             one_of({"auto", "chat", "plain"})),
      OPTION(alpaca_prompt, kReadsData,
             "Format Alpaca rows with Stanford Alpaca's plain-text prompt, instead of the chat template"),
      OPTION(add_tokens, kTrain | kData,
             "New special tokens. Their rows of the embedding and the LM head start from the mean row, and are "
             "trained under LoRA too",
             {.verbatim = true}),
      OPTION(special_tokens, kReadsData,
             "A JSON object that overrides the tokenizer's bos_token or eos_token with a token of the vocabulary or of "
             "add_tokens"),
      OPTION(max_pixels, kReadsData | kGenerates,
             "The most pixels that an image is resized to, which bounds its tokens. The export's processor keeps this "
             "bound. By default, the model's own processor decides",
             at_least(1)),
      OPTION(train_vision, kTrain,
             "Train the vision tower and its projector too: in full, or with LoRA on all their linear layers"),
      OPTION(chat_template, kReadsData | kGenerates,
             "The chat template to use instead of the model's: a Jinja file, another model, chatml or llama3. qwen2, "
             "qwen3, qwen3_5, gemma3 and phi3 mean the model's own template, for a model of that family"),
      OPTION(chat_template_kwargs, kReadsData | kGenerates,
             "A JSON object of variables for the chat template, such as enable_thinking"),
      OPTION(system_prompt, kReadsData | kGenerates,
             "The system prompt for chats that have none. It becomes the default of the exported chat template"),
      OPTION(skip_bad_rows, kReadsData | kGenerate | kExport,
             "Skip, count and list unusable rows, instead of stopping at the first"),
  };
}

std::vector<Option> optimisation_options() {
  return {
      OPTION(global_batch_size, kTrain,
             "The global batch size: rows per optimizer step, which are pairs under dpo and prompts under grpo. It "
             "is 8 unless per_device_train_batch_size or gradient_accumulation_steps is set",
             at_least(1)),
      OPTION(per_device_train_batch_size, kTrain,
             "The batch size per device, as another way to set global_batch_size. That becomes this times "
             "gradient_accumulation_steps times the data-parallel ranks when the run first starts. Under grpo it "
             "counts completions, as in TRL",
             at_least(1)),
      OPTION(gradient_accumulation_steps, kTrain,
             "Gradient accumulation steps, as a factor of the global batch size; see per_device_train_batch_size",
             at_least(1)),
      OPTION(packing, kTrain,
             "Count the per-device batch size in packed sequences of max_length. It is converted to the number of "
             "rows that fill those on average. Rows are always packed for computing, with or without this"),
      OPTION(num_train_epochs, kTrain, "The number of training epochs; may be a fraction", at_least(1e-9)),
      OPTION(max_steps, kTrain, "The number of optimizer steps, instead of num_train_epochs", at_least(1)),
      OPTION(learning_rate, kTrain,
             "The peak learning rate; if unset, 2e-5, or 1e-6 under dpo, grpo and kto, and ten times that for a LoRA "
             "adapter"),
      OPTION(lr_scheduler_type, kTrain,
             "The learning rate schedule after warmup. Those that start with deepspeed are DeepSpeed's own "
             "schedulers",
             one_of({"linear", "cosine", "constant", "constant_with_warmup", "inverse_sqrt", "cosine_with_min_lr",
                     "deepspeed_warmup", "deepspeed_warmup_decay", "deepspeed_warmup_cosine"})),
      OPTION(lr_scheduler_kwargs, kTrain,
             "A JSON object of learning rate scheduler arguments: min_lr or min_lr_rate for cosine_with_min_lr, or "
             "the params of DeepSpeed's scheduler"),
      OPTION(warmup_steps, kTrain,
             "Warmup steps, over which the learning rate rises from 0; a value under 1 is a fraction of the total "
             "steps"),
      OPTION(warmup_ratio, kTrain, "Learning rate warmup as a fraction of the total steps, instead of warmup_steps",
             {.most = 1}),
      OPTION(weight_decay, kTrain, "AdamW's weight decay, for all parameters except biases and norms"),
      OPTION(decay_norms_and_biases, kTrain,
             "Apply weight decay to norms and biases too, as DeepSpeed's own optimizer does"),
      OPTION(max_grad_norm, kTrain, "The maximum gradient norm, for gradient clipping; 0 turns clipping off"),
      OPTION(adam_beta1, kTrain, "The decay rate of AdamW's first moment", fraction()),
      OPTION(adam_beta2, kTrain, "The decay rate of AdamW's second moment", fraction()),
      OPTION(adam_epsilon, kTrain, "The epsilon that is added to AdamW's denominator", at_least(1e-30)),
  };
}

std::vector<Option> evaluation_options() {
  return {
      OPTION(eval_data, kTrain | kData,
             "The evaluation (validation) dataset; repeat it for several. Its files are left out of the training data"),
      OPTION(val_split, kTrain,
             "The training rows to hold out for validation, instead of eval_data: a fraction under 1, or a count"),
      OPTION(eval_steps, kTrain,
             "Steps between evaluations; a value under 1 is a fraction of the total steps, and epoch is once per "
             "epoch. The last step is always evaluated"),
      OPTION(eval_on_start, kTrain, "Evaluate at step 0 too, so that the report shows the model before and after"),
      OPTION(eval_limit, kTrain | kEval,
             "How many evaluation rows to generate completions for; training writes them to samples.jsonl. If unset, "
             "all rows with a reward, 16 with eval_generation_config, and otherwise none",
             at_least(1)),
      OPTION(eval_generation_config, kTrain | kEval,
             "Generation settings for evaluation: a JSON object with max_tokens and the other sampling options of "
             "generate"),
      OPTION(load_best_model_at_end, kTrain,
             "Export the model from the step with the lowest evaluation loss, or under grpo the highest reward"),
      OPTION(early_stopping_patience, kTrain,
             "Stop early after this many consecutive evaluations with no improvement on the best", at_least(1)),
  };
}

std::vector<Option> adapter_options() {
  return {
      OPTION(lora_r, kTrain, "The LoRA rank; 0 is full fine-tuning", {.below = 65536}),
      OPTION(lora_alpha, kTrain,
             "LoRA's alpha, which scales an adapter's output by lora_alpha / lora_r; twice the rank if unset",
             at_least(1e-9)),
      OPTION(lora_dropout, kTrain, "The dropout probability on a LoRA adapter's input", fraction()),
      OPTION(lora_target_modules, kTrain,
             "The layers that get LoRA, by name suffix, such as q_proj; all linear layers except the LM head if "
             "unset"),
      OPTION(lora_target_parameters, kTrain,
             "The fused experts that get LoRA, such as experts.down_proj, in a model whose experts lora_target_modules "
             "does not reach"),
      OPTION(modules_to_save, kTrain, "Modules to train in full alongside the LoRA adapter, such as embed_tokens"),
      OPTION(use_rslora, kTrain, "Use rank-stabilised LoRA, which scales by lora_alpha / sqrt(lora_r)"),
      OPTION(use_dora, kTrain,
             "Use DoRA, which trains the magnitude of each adapted weight row separately from its direction"),
  };
}

std::vector<Option> expert_options() {
  return {
      OPTION(router_aux_loss_coef, kTrain,
             "The coefficient of the MoE auxiliary load-balancing loss; the value in the model's config if unset"),
      OPTION(router_z_loss_coef, kTrain,
             "The coefficient of the MoE router z-loss, which keeps the router logits small"),
      OPTION(moe_bias_update_rate, kTrain,
             "DeepSeek's auxiliary-loss-free load balancing: how far each step moves an expert's routing bias, up if "
             "its load was under the mean, and otherwise down"),
      OPTION(moe_capacity_factor, kTrain,
             "The MoE capacity factor, for SFT; it drops tokens, so it is lossy. An expert takes at most this "
             "multiple of an even share of a sequence's routing choices. No limit if unset",
             at_least(1e-9)),
      OPTION(moe_drop_policy, kTrain,
             "Whether an expert at capacity keeps its most probable tokens or its earliest; probs if unset",
             one_of({"probs", "position"})),
  };
}

std::vector<Option> post_training_options() {
  return {
      OPTION(reward, kTrain | kEval | kData,
             "The reward function that scores a completion: numeric, exact_match, regex:PATTERN, json, "
             "length[:CHARACTERS], FILE.py:FUNCTION or exec:COMMAND. Repeat it for several",
             {.verbatim = true}),
      OPTION(reward_weights, kTrain | kEval, "A weight for each reward function; 1 if unset"),
      OPTION(num_generations, kTrain, "GRPO: the group size, or completions per prompt; 8 if unset",
             {.least = 2, .most = 4096}),
      OPTION(max_completion_length, kTrain | kEval,
             "GRPO and distillation: the maximum completion length, in tokens; 512 if unset",
             {.least = 1, .below = 1 << 22}),
      {"temperature",
       &Options::rollout_temperature,
       kTrain,
       "GRPO and distillation: the temperature, both for sampling completions and in the loss; 1 if unset",
       {.least = 0.01, .most = 100}},
      OPTION(
          beta, kTrain | kEval,
          "The strength of the KL penalty toward the reference model, which is the initial policy; if unset, 0 "
          "under grpo and 0.1 under dpo and kto. With a teacher, which divergence is the loss: from forward KL at 0, "
          "through Jensen-Shannon, to reverse KL at 1, which is the default"),
      OPTION(loss_type, kTrain,
             "The loss variant: dapo, grpo or dr_grpo for grpo, and sigmoid or ipo for dpo. If unset, dapo or "
             "sigmoid",
             one_of(loss_types_of_all_tasks())),
      OPTION(epsilon, kTrain, "GRPO: how far from 1 the importance ratio is clipped; 0.2 if unset"),
      OPTION(epsilon_high, kTrain, "GRPO: how far above 1 the importance ratio is clipped; epsilon if unset"),
      OPTION(scale_rewards, kTrain,
             "GRPO: which standard deviation of the rewards divides the advantages; group if unset. true means "
             "group, and false means none",
             one_of({"group", "batch", "none", "true", "false"})),
      OPTION(num_iterations, kTrain, "GRPO: optimizer steps on each rollout; 1 if unset", {.least = 1, .most = 4096}),
      OPTION(mask_truncated_completions, kTrain,
             "GRPO: mask truncated completions, which did not end by themselves, out of the loss"),
      OPTION(importance_sampling_level, kTrain,
             "GRPO: an importance ratio per token, or their geometric mean per sequence; token if unset",
             one_of({"token", "sequence"})),
      OPTION(tools, kTrain | kEval,
             "GRPO: a Python function that the model may call, as FILE.py:FUNCTION. Repeat it for several",
             {.verbatim = true}),
      OPTION(environment_factory, kTrain | kEval,
             "GRPO: a Python class, as FILE.py:CLASS, with an instance for each episode. Its methods are tools, apart "
             "from reset and get_reward"),
      OPTION(max_tool_calling_iterations, kTrain | kEval,
             "GRPO: how many of an episode's turns may call tools; if unset, as many as fit in max_completion_length",
             at_least(1)),
      OPTION(desirable_weight, kTrain, "KTO: the weight of a desirable completion's loss; 1 if unset", at_least(1e-9)),
      OPTION(undesirable_weight, kTrain, "KTO: the weight of an undesirable completion's loss; 1 if unset",
             at_least(1e-9)),
      OPTION(teacher_model, kTrain | kEval,
             "Distillation: the teacher, as a folder, a hub name or a GGUF file. It must have the model's vocabulary"),
      OPTION(teacher_quantize, kTrain | kEval,
             "Distillation: quantise the teacher's matrices, which is lossy. If unset, the teacher follows quantize",
             one_of({kQuantTypeNames.begin(), kQuantTypeNames.end()})),
      OPTION(distill_on, kTrain | kData,
             "Distillation: whose answers the teacher scores. student, the default, samples them from the model in "
             "training, and data takes them from the rows",
             one_of({"student", "data"})),
  };
}

std::vector<Option> reward_program_options() {
  return {
      OPTION(reward_timeout, kTrain | kEval,
             "The time after which a reward function's batch, or a reward program's line, counts as hung; 5 minutes "
             "if unset",
             at_least(1e-3)),
      OPTION(tool_timeout, kTrain | kEval,
             "The time after which a tool call counts as hung, and the model gets an error; a minute if unset",
             at_least(1e-3)),
  };
}

std::vector<Option> hardware_options() {
  return {
      OPTION(device, kRunsModel | kExport | kMeasure,
             "cpu, cuda, cuda:1 or any device that this LibTorch has; auto prefers an accelerator"),
      OPTION(precision, kRunsModel,
             "The compute type, where bf16 and fp16 are mixed precision; auto is bf16 where the hardware supports "
             "it, fp16 on older NVIDIA GPUs, and otherwise fp32",
             one_of({"auto", "fp32", "bf16", "fp16"})),
      OPTION(kernels, kRunsModel | kMeasure,
             "Which kernels to use: auto is fused kernels where the device has them, and portable is plain ATen "
             "everywhere",
             one_of({"auto", "portable"})),
      OPTION(disable_kernels, kRunsModel | kMeasure,
             "Fused kernels to turn off, by their names in braid doctor; each falls back to the next best "
             "implementation"),
      OPTION(threads, kRunsModel | kExport | kMeasure,
             "CPU threads per rank; one for each of the rank's cores if unset", {.least = 1, .most = 4096}),
      OPTION(memory_limit, kTrain,
             "The memory limit per rank: GPU memory, or on CPU the resident set size. If unset, the rank's share of "
             "the memory"),
      OPTION(host_memory_limit, kTrain, "The host RAM limit per GPU rank; its share of the node's RAM if unset"),
      OPTION(hardware, kPlanAlone | kConfigAlone,
             "The hardware to plan for: GPUs such as 8xH100, a file that braid measure printed, or here for this "
             "machine. If unset, the recipe's hardware, or else here"),
      OPTION(full_determinism, kRunsModel,
             "Make GPU results bitwise reproducible, at some cost in speed; CPU results always are"),
      OPTION(trace, kTrain,
             "Write a Perfetto profiling trace of the first steps, to the given file or to trace.json in output_dir"),
  };
}

std::vector<Option> launch_options() {
  const Allowed count{.least = 1, .most = 4096};
  return {
      OPTION(ranks, kTrain,
             "The number of worker processes (ranks) on this node; if unset, one per visible GPU, or one on CPU",
             count),
      OPTION(gpus, kTrain, "The same as ranks, but an error if there are too few GPUs and device is auto", count),
      OPTION(nnodes, kTrain, "The number of nodes, each of which runs this command; 1 if unset", count),
      OPTION(node_rank, kTrain, "This node's index, from 0"),
      OPTION(master_addr, kTrain, "The host name or address of node 0"),
      OPTION(master_port, kTrain, "The rendezvous port; if unset, a free port on one node, and 29500 on several",
             {.below = 65536}),
      OPTION(print_launch, kTrain,
             "Print the launch command for each launcher, or for the one named, instead of training",
             one_of({"braid", "torchrun", "accelerate", "deepspeed", "srun", "mpirun"})),
      OPTION(allow_partial_xgmi, kTrain,
             "Allow sharding over 2 to 7 of a node's MI300X GPUs, though that leaves most of their xGMI links idle"),
      OPTION(rendezvous_timeout, kTrain, "Seconds to wait for all ranks to start", at_least(1)),
      OPTION(heartbeat_timeout, kTrain,
             "Seconds without a heartbeat after which a rank counts as dead; a busy rank still sends heartbeats",
             at_least(1)),
      OPTION(step_timeout, kTrain,
             "The time after which a training step, or an evaluation pass, counts as hung; 0 is never. If unset, 10 "
             "minutes, plus 20 times the longest step so far, plus the time to write a checkpoint at 50 MB/s"),
  };
}

// The planner fills in those that are unset or auto.
std::vector<Option> layout_options() {
  const Allowed tier = one_of({"auto", "none", "host", "disk"});
  return {
      OPTION(zero, kTrain,
             "The ZeRO stage: 0 shards nothing, 1 the optimizer state, 2 also the gradients, and 3 also the weights",
             {.below = 4}),
      OPTION(shard_size, kTrain,
             "The number of ranks that one model replica is sharded over, for hybrid sharding (HSDP)", at_least(1)),
      OPTION(zero_hpz_partition_size, kTrain,
             "ZeRO++ hpZ: this many neighbouring ranks, usually one node's, shard a secondary copy of the weights; 1 "
             "is off",
             at_least(1)),
      OPTION(pipeline_stages, kTrain | kGenerates,
             "The number of pipeline-parallel stages; each runs a range of layers on its own ranks", at_least(1)),
      OPTION(pipeline_interleave, kTrain,
             "Chunks of layers (virtual stages) per pipeline stage; more give a smaller pipeline bubble and more "
             "communication",
             at_least(1)),
      OPTION(sequence_parallel, kTrain,
             "The sequence-parallel size (Ulysses): ranks that split each micro-batch's tokens. In attention, an "
             "all-to-all gives each rank whole sequences for some heads",
             at_least(1)),
      OPTION(expert_parallel, kTrain,
             "The expert-parallel size: ranks that split each MoE layer's experts, and exchange their tokens by "
             "all-to-all",
             at_least(1)),
      OPTION(micro_batch_tokens, kRunsModel,
             "The micro-batch size per rank, in tokens; a longer row runs alone, and a longer prompt is prefilled in "
             "chunks. If unset, eval uses 1,024 on CPU and 4,096 elsewhere, and batched generation 128 and 2,048",
             at_least(1)),
      OPTION(recompute, kTrain,
             "Gradient checkpointing (activation checkpointing): recompute the blocks' activations in backward, "
             "instead of saving them"),
      OPTION(recompute_blocks, kTrain,
             "How many blocks of each pipeline stage use gradient checkpointing; all if recompute is true",
             at_least(1)),
      OPTION(recompute_attention, kTrain,
             "Under gradient checkpointing, recompute attention too, so that a block saves only its input"),
      OPTION(tiled_mlp, kTrain, "Run each MLP on one tile of tokens at a time, and recompute it in backward"),
      OPTION(tiled_vocabulary, kTrain,
             "Tile the LM head's logits along the vocabulary too, at the cost of a fourth matrix multiplication"),
      OPTION(offload_activations, kTrain,
             "Activation offload: where the blocks' saved activations are kept until backward", tier),
      OPTION(offload_optimizer, kTrain,
             "Optimizer offload: where the gradients and AdamW's state are kept. The CPU then runs the optimizer "
             "step",
             tier),
      OPTION(offload_params, kTrain, "Parameter offload: where the weights are kept between uses", tier),
      OPTION(offload_dir, kTrain | kMeasure,
             "The folder for disk (NVMe) offload, on a fast local disk; output_dir if unset"),
      OPTION(max_sequences, kTrain | kEval | kGenerate | kServe,
             "The maximum number of sequences that a rank generates at once; if unset, 32 on CPU and 256 elsewhere, "
             "or in training as many of those as fit in memory",
             {.least = 1, .most = 4096}),
      OPTION(gather_for_generation, kTrain,
             "Keep the full weights during generation, instead of all-gathering or fetching sharded or offloaded "
             "weights for each token"),
  };
}

std::vector<Option> lossy_options() {
  return {
      OPTION(quantize, kRunsModel | kMerge,
             "Quantise the transformer blocks' frozen matrices, as in QLoRA; each 64 values share a scale. If unset, "
             "the type that the adapter was trained with, and otherwise none",
             one_of({kQuantTypeNames.begin(), kQuantTypeNames.end()})),
      OPTION(grad_accum_dtype, kTrain, "The type in which gradients are stored, accumulated and communicated",
             one_of({"fp32", "bf16"})),
      OPTION(optimizer_state_dtype, kTrain,
             "The type of the optimizer state (AdamW's moments), with stochastic rounding",
             one_of({"fp32", "bf16", "int8"})),
      OPTION(fp8_gemm, kTrain,
             "Run the transformer blocks' matrix multiplications in fp8, on an NVIDIA GPU of sm_89 or newer"),
      OPTION(int8_gemm, kTrain,
             "Multiply with the frozen matrices in int8, under LoRA. With `backward`, only in the backward pass",
             one_of({"false", "backward", "true"})),
      OPTION(cce_filter, kTrain,
             "Gradient filtering, as in Cut Cross-Entropy: skip the LM head's backward for tiles of logits whose "
             "gradients are all under 2^-12"),
  };
}

std::vector<Option> lossy_exchange_options() {
  return {
      OPTION(zero_quantized_weights, kTrain, "ZeRO++, lossy: all-gather the weight shards in int8 (qwZ)"),
      OPTION(zero_quantized_gradients, kTrain,
             "ZeRO++, lossy: reduce-scatter the gradients in int4 (qgZ), with error feedback"),
  };
}

std::vector<Option> saving_options() {
  return {
      OPTION(save_steps, kTrain,
             "Steps between checkpoints; a value under 1 is a fraction of the total steps, and epoch is once per "
             "epoch. 0 saves only when the run is interrupted"),
      OPTION(save_interval, kTrain,
             "The maximum training time that is ever left without a checkpoint. If unset, 10m, or no limit if "
             "save_steps is 0",
             at_least(1e-3)),
      OPTION(snapshot_steps, kTrain,
             "Steps between in-memory checkpoints (snapshots in shared memory); 0 uses no shared memory. If unset, "
             "checkpoints are staged through it when that fits and saves time"),
      OPTION(save_total_limit, kTrain, "How many checkpoints to keep, in addition to the best; 0 keeps all"),
      OPTION(save_dtype, kTrain | kMerge,
             "The type of the exported weights; auto is bf16 after training in bf16, and otherwise fp32. base keeps "
             "each tensor's type in the base model, such as fp8",
             one_of({"auto", "fp32", "bf16", "base"})),
      OPTION(resume, kTrain,
             "The checkpoint to resume from: auto (the newest in output_dir), never, or a checkpoint's folder"),
      OPTION(overwrite_output_dir, kTrain | kMerge | kExport,
             "Replace another run or model that Braid wrote in output_dir"),
      OPTION(max_restarts, kTrain,
             "How many times Braid's launcher, on a single node, restarts the workers after one has died or hung"),
      OPTION(max_runtime, kTrain,
             "A time limit; at the first step's end after it, the run saves a checkpoint and exits with status 75",
             at_least(1e-3)),
  };
}

std::vector<Option> sharing_options() {
  return {
      OPTION(report_to, kTrain,
             "The experiment trackers that get the run's config, metrics and samples; repeat it for several. "
             "TensorBoard's events are always written, and none and all add nothing to them",
             one_of({"tensorboard", "mlflow", "wandb", "none", "all"})),
      OPTION(run_name, kTrain, "The run's name in the trackers; the name of output_dir if unset"),
      OPTION(report_timeout, kTrain,
             "The time that a finished run waits for the trackers to take its last steps; 60 seconds if unset",
             at_least(1e-3)),
      OPTION(push_to_hub, kTrain,
             "Upload the model to the Hugging Face Hub when the run has finished; a sweep uploads its best"),
      OPTION(hub_model_id, kTrain | kUpload,
             "The repository to upload to, as OWNER/NAME or NAME. upload needs it, and push_to_hub uses the name of "
             "output_dir if it is unset"),
      OPTION(hub_private_repo, kTrain | kUpload,
             "Create the repository as a private one, and refuse to upload to one that is public"),
      OPTION(over, kSweepAlone,
             "OPTION=VALUE,VALUE: an option of train and the values to try. Repeat it to try every combination",
             {.verbatim = true}),
  };
}

std::vector<Option> other_tools_options() {
  return {
      OPTION(config_format, kTrain,
             "Which tool's keys and defaults the config and the flags use; auto detects that from the file's keys",
             one_of({"auto", "braid", "trl", "axolotl", "soup", "swift", "llamafactory"})),
      OPTION(deepspeed, kTrain,
             "A DeepSpeed JSON config, or a preset: zero0 to zero3, zero2_offload, zero3_offload or zero++. It must "
             "agree with the other settings"),
      OPTION(accelerate_config, kTrain, "A YAML config for accelerate launch; flags override it"),
      OPTION(to, kConfigAlone, "Which tool's config format to print", one_of({"braid", "deepspeed", "accelerate"})),
      OPTION(sources, kConfigAlone, "Show every value, and where it came from"),
  };
}

std::vector<Option> export_options() {
  return {
      OPTION(format, kExport,
             "The export format: hf is a transformers model or a PEFT adapter, gguf is one file for llama.cpp "
             "with a Modelfile for Ollama, and gguf-adapter is a LoRA adapter for them",
             one_of({"hf", "gguf", "gguf-adapter"})),
      OPTION(type, kExport,
             "The type of the exported weights; auto is their current type, or the one that the checkpoint's run "
             "exports, except that gguf uses f16 unless that is bf16. f16 and the quantised types are for gguf only, "
             "and base, which keeps each tensor's type in the base model, is for hf only",
             one_of({"auto", "fp32", "bf16", "base", "f16", "q8_0", "q6_k", "q5_k_m", "q4_k_m", "q4_0"})),
      OPTION(check_data, kExport,
             "Data on which to compare the written model with its source: their losses, KL divergence and top tokens"),
  };
}

std::vector<Option> generation_options() {
  const Allowed up_to_one{.most = 1};
  const Allowed penalty{.least = -2, .most = 2};
  return {
      OPTION(prompt, kGenerate, "The prompt, as one user turn"),
      OPTION(image, kGenerate, "A PNG, JPEG or WebP file that the prompt is about. Repeat it for several",
             {.verbatim = true}),
      OPTION(raw_prompt, kGenerate, "Continue the prompt as plain text, with no chat template"),
      OPTION(max_tokens, kSamples, "The maximum number of new tokens to generate", at_least(1)),
      OPTION(temperature, kSamples, "The sampling temperature; 0 is greedy decoding"),
      OPTION(top_k, kSamples, "Top-k sampling: sample from this many of the most probable tokens; 0 is all"),
      OPTION(top_p, kSamples,
             "Top-p (nucleus) sampling: sample from the smallest set of tokens with this much total probability",
             up_to_one),
      OPTION(min_p, kSamples,
             "Min-p sampling: exclude tokens with less than this fraction of the top token's probability", up_to_one),
      OPTION(repetition_penalty, kSamples,
             "A penalty that divides the logits of tokens already in the prompt or the completion",
             {.least = 0.01, .most = 100}),
      OPTION(presence_penalty, kSamples,
             "A penalty subtracted once from the logit of each token already in the completion", penalty),
      OPTION(frequency_penalty, kSamples,
             "A penalty subtracted from a token's logit for each time that it is already in the completion", penalty),
      OPTION(stop, kSamples, "Stop sequences: a completion ends before the first of these strings", {.verbatim = true}),
      OPTION(response_format, kSamples,
             "Structured output: a JSON object that is OpenAI's response_format, or a JSON Schema, which every "
             "completion then follows"),
      OPTION(max_context, kChat | kServe,
             "The maximum context length, in tokens of prompt plus completion; if unset, the model's limit, or what "
             "the KV cache holds",
             at_least(2)),
      OPTION(cache_tokens, kGenerates,
             "The size of the KV cache, in tokens; if unset, what max_sequences can fill, within half of the free "
             "RAM or 85% of the free GPU memory. Layers with a sliding window may need less",
             at_least(2)),
  };
}

std::vector<Option> server_options() {
  return {
      OPTION(host, kServe, "The address to listen on; 0.0.0.0 is all interfaces"),
      OPTION(port, kServe, "The port to listen on; 0 is any free one", {.below = 65536}),
      OPTION(api_key, kServe,
             "The API key that clients must send as a bearer token; if unset, BRAID_API_KEY, or else none"),
      OPTION(allowed_origins, kServe,
             "The CORS origins of web pages that may call the server, such as http://localhost:3000; * is all"),
      OPTION(served_model_name, kServe, "The model's name in API requests; the value of model, as typed, if unset"),
      OPTION(adapter, kServe,
             "NAME=DIR: a LoRA adapter to serve alongside the model, under that name; repeat it for several"),
      OPTION(max_queue, kServe, "The maximum number of queued requests; further ones are refused with HTTP 429",
             {.most = 4096}),
      OPTION(max_body, kServe, "The maximum size of a request body; a larger one is refused with HTTP 413"),
  };
}

std::vector<Option> output_options() {
  return {
      OPTION(json, kEval | kExport | kData | kDoctor | kPlanAlone, "Print JSON and nothing else"),
      OPTION(per_row, kEval, "Print each row's loss too"),
      OPTION(runs, kReport, "The output_dir of each run to show"),
      OPTION(shell, kCompletion, "The shell to print a completion script for", one_of({"bash", "zsh", "fish"})),
      OPTION(verbose, kDoctor, "Print the reason for each check's result"),
  };
}

#undef OPTION

}  // namespace

std::span<const OptionArea> option_table() {
  static const std::vector<OptionArea> table{
      {"Job", true, job_options()},
      {"Data", true, data_options()},
      {"Optimisation", true, optimisation_options()},
      {"Evaluation", false, evaluation_options()},
      {"Adapters", true, adapter_options()},
      {"Experts", true, expert_options()},
      {kPostTrainingArea, true, post_training_options()},
      {"Reward programs", false, reward_program_options()},
      {"Hardware", false, hardware_options()},
      {"Launch", false, launch_options()},
      {"Layout", false, layout_options()},
      {"Lossy", true, lossy_options()},
      {"Lossy exchange", false, lossy_exchange_options()},
      {"Saving", false, saving_options()},
      {"Sharing", false, sharing_options()},
      {kOtherToolsArea, false, other_tools_options()},
      {"Export", false, export_options()},
      {"Generation", false, generation_options()},
      {"Server", false, server_options()},
      {"Output", false, output_options()},
  };
  return table;
}

}  // namespace braid::config
