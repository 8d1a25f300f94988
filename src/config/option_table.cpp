#include "config/option_table.h"

#include <algorithm>

#include "base/error.h"
#include "base/specs/dtype.h"
#include "base/suggest.h"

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
Allowed share() {
  return {.below = 1};
}
Allowed one_of(std::vector<std::string> choices) {
  return {.choices = std::move(choices)};
}

#define OPTION(name, ...)              \
  Option {                             \
    #name, &Options::name, __VA_ARGS__ \
  }

std::vector<Option> job_options() {
  return {
      OPTION(model, kOpensModel | kDownload,
             "A model or an adapter: a folder or a hub name. Except to train, a checkpoint too"),
      OPTION(base_model, kOpensModel | kDownload,
             "For an adapter or a checkpoint: its base, in place of the one that it records"),
      OPTION(model_revision, kOpensModel | kDownload, "A branch, tag or commit on the hub, in place of main"),
      OPTION(model_overrides, kOpensModel | kDownload,
             "A JSON object whose fields replace those of the model's config"),
      OPTION(init, kRunsModel, "Where the weights come from; random needs only a config",
             one_of({"pretrained", "random"})),
      OPTION(task, kTrain | kData, "What to learn from: answers, preference pairs, or rewards",
             one_of({"sft", "dpo", "grpo"})),
      OPTION(output_dir, kTrain | kMerge | kExport | kMeasure | kReport, "The folder for the result"),
      OPTION(recipe, kTrain | kRecipes, "A ready config to start from, which a file and flags beat; see braid recipes"),
      OPTION(seed, kRunsModel, "Decides the order of rows, random weights, dropout and sampling", {.below = 0x1p53}),
  };
}

std::vector<Option> data_options() {
  return {
      OPTION(data, kReadsData | kGenerate,
             "A source of rows: a file, a folder, a glob or hf://datasets/OWNER/NAME/GLOB, with ::SPLIT after it for "
             "one split; repeat it for several"),
      OPTION(data_weights, kTrain | kData, "A number for each source, for its share of the rows that are trained on"),
      OPTION(dataset_config, kReadsData | kGenerate, "The subset of a data set, as load_dataset's name chooses it"),
      OPTION(text_unit, kReadsData | kGenerate, "What a row of a text file is",
             one_of({"document", "paragraph", "line"})),
      OPTION(columns, kReadsData | kGenerate,
             "A JSON object that gives a file's columns Braid's names, or null to leave one out"),
      OPTION(
          row_shapes, kReadsData,
          "A row that fits several shapes is read as the first of these that it fits, each named by its first field: "
          "messages, conversations, instruction, question, prompt or text"),
      OPTION(max_samples, kReadsData | kGenerate, "Read only this many rows", at_least(1)),
      OPTION(max_length, kReadsData,
             "The most tokens in a sequence. Longer text is split into chunks, other rows are cut, and a prompt for a "
             "reward is dropped. By default, the longest row, within the model's context",
             at_least(2)),
      OPTION(drop_long_rows, kReadsData, "Leave out rows that are longer than max_length, in place of cutting them"),
      OPTION(shuffle, kTrain, "Take rows in a new order each epoch; false keeps file order"),
      OPTION(train_on, kReadsData, "Train on every answer, the last answer, or all tokens",
             one_of({"assistant", "last", "all"})),
      OPTION(completion_only_loss, kReadsData,
             "With train_on all, still leave out the prompt of a row that has a prompt and a completion, as TRL does"),
      OPTION(
          prompt_format, kReadsData | kGenerates,
          "For a prompt that is a string: chat makes it a user's turn, and plain uses it as it stands. auto is the "
          "way that Braid trained the model, or else chat if it has a template and the prompt holds no special token",
          one_of({"auto", "chat", "plain"})),
      OPTION(alpaca_prompt, kReadsData,
             "Write Alpaca rows in Stanford Alpaca's plain-text prompt, in place of the chat template"),
      OPTION(special_tokens, kReadsData,
             "A JSON object with a bos_token or an eos_token of the vocabulary, in place of the tokenizer's own"),
      OPTION(chat_template, kReadsData | kGenerates,
             "A Jinja file, chatml or llama3, in place of the model's chat template. qwen2 and qwen3 are the own "
             "template of such a model"),
      OPTION(chat_template_kwargs, kReadsData | kGenerates,
             "A JSON object of variables for the chat template, such as enable_thinking"),
      OPTION(system_prompt, kReadsData | kGenerates,
             "The system turn, for a chat that has none. The exported chat template has it as its default"),
      OPTION(skip_bad_rows, kReadsData | kGenerate,
             "Count and list rows that cannot be used, in place of stopping at the first"),
  };
}

std::vector<Option> optimisation_options() {
  return {
      OPTION(global_batch_size, kTrain,
             "Rows in an optimizer step, which are pairs or prompts under dpo or grpo; 8 unless the next two say "
             "otherwise",
             at_least(1)),
      OPTION(per_device_train_batch_size, kTrain,
             "With the next, another way to say global_batch_size: their product, times the data-parallel ranks of the "
             "first start. Under grpo that counts completions, as in TRL",
             at_least(1)),
      OPTION(gradient_accumulation_steps, kTrain, "See per_device_train_batch_size", at_least(1)),
      OPTION(packing, kTrain,
             "A batch size by device counts sequences of max_length, and becomes the rows that fill those on average. "
             "Rows are always computed packed"),
      OPTION(num_train_epochs, kTrain, "Passes over the data; may be a fraction", at_least(1e-9)),
      OPTION(max_steps, kTrain, "Optimizer steps, in place of num_train_epochs", at_least(1)),
      OPTION(learning_rate, kTrain,
             "The peak rate; 2e-5, or 1e-6 under dpo and grpo, and ten times that for an adapter"),
      OPTION(lr_scheduler_type, kTrain,
             "How the rate changes after warm-up. The last three are DeepSpeed's own schedulers",
             one_of({"linear", "cosine", "constant", "constant_with_warmup", "inverse_sqrt", "cosine_with_min_lr",
                     "deepspeed_warmup", "deepspeed_warmup_decay", "deepspeed_warmup_cosine"})),
      OPTION(lr_scheduler_kwargs, kTrain,
             "A JSON object: min_lr or min_lr_rate for cosine_with_min_lr, or the params of DeepSpeed's scheduler"),
      OPTION(warmup_steps, kTrain, "Steps over which the rate rises from 0; under 1, a share of all steps"),
      OPTION(warmup_ratio, kTrain, "Another way to say warmup_steps, as a share", {.below = 1 + 1e-9}),
      OPTION(weight_decay, kTrain, "AdamW's decay, for everything but biases and norms"),
      OPTION(decay_norms_and_biases, kTrain, "Decay those too, as DeepSpeed's own optimizer does"),
      OPTION(max_grad_norm, kTrain, "Gradients are scaled down to this norm; 0 turns clipping off"),
      OPTION(adam_beta1, kTrain, "Decay of AdamW's first moment", share()),
      OPTION(adam_beta2, kTrain, "Decay of AdamW's second moment", share()),
      OPTION(adam_epsilon, kTrain, "Added to AdamW's denominator", at_least(1e-30)),
  };
}

std::vector<Option> evaluation_options() {
  return {
      OPTION(eval_data, kTrain, "A source of rows to evaluate on; repeat it for several"),
      OPTION(val_split, kTrain, "The share of data to hold out for evaluation, in place of eval_data", share()),
      OPTION(eval_steps, kTrain,
             "Steps between evaluations, under 1 a share of all steps, or epoch; the last step always has one"),
      OPTION(eval_limit, kTrain | kEval,
             "An evaluation answers this many of its rows, in training into samples.jsonl; if unset, all with a "
             "reward, 16 with the next, and else none",
             at_least(1)),
      OPTION(eval_generation_config, kTrain | kEval,
             "How those answers are made: a JSON object with max_tokens and the other sampling options of generate"),
      OPTION(load_best_model_at_end, kTrain,
             "Export the step with the lowest evaluation loss, or under grpo the highest reward"),
      OPTION(early_stopping_patience, kTrain, "Stop after this many evaluations in a row with no new best",
             at_least(1)),
  };
}

std::vector<Option> adapter_options() {
  return {
      OPTION(lora_r, kTrain, "LoRA's rank; 0 trains everything", {.below = 65536}),
      OPTION(lora_alpha, kTrain, "An adapter's output is scaled by lora_alpha / lora_r; twice the rank if unset",
             at_least(1e-9)),
      OPTION(lora_dropout, kTrain, "Dropout on an adapter's input", share()),
      OPTION(lora_target_modules, kTrain,
             "Endings of the layers' names, such as q_proj; all linear layers but the head if unset"),
      OPTION(modules_to_save, kTrain, "Modules to train whole beside the adapter, such as embed_tokens"),
      OPTION(use_rslora, kTrain, "Scale by lora_alpha / sqrt(lora_r)"),
      OPTION(use_dora, kTrain, "DoRA: train each adapted row's length apart from its direction"),
  };
}

std::vector<Option> expert_options() {
  return {
      OPTION(router_aux_loss_coef, kTrain,
             "The weight of the loss that balances the experts' loads; that of the model's config if unset"),
      OPTION(router_z_loss_coef, kTrain, "The weight of the loss that keeps the routers' logits small"),
      OPTION(moe_bias_update_rate, kTrain,
             "DeepSeek: how far a step moves each expert's routing bias, up if its load was under the mean, else down"),
      OPTION(moe_capacity_factor, kTrain,
             "Lossy, for SFT: an expert takes at most this times an even share of a row's choices; all if unset",
             at_least(1e-9)),
      OPTION(moe_drop_policy, kTrain,
             "Whether a full expert keeps its likeliest tokens or its earliest; probs if unset",
             one_of({"probs", "position"})),
  };
}

std::vector<Option> post_training_options() {
  return {
      OPTION(reward, kTrain | kEval | kData,
             "What scores an answer: numeric, exact_match, regex:PATTERN, json, length[:CHARACTERS], FILE.py:FUNCTION "
             "or exec:COMMAND; repeat it for several",
             {.verbatim = true}),
      OPTION(reward_weights, kTrain | kEval, "A number for each reward; 1 if unset"),
      OPTION(num_generations, kTrain, "GRPO: completions of each prompt; 8 if unset", {.least = 2, .below = 4097}),
      OPTION(max_completion_length, kTrain | kEval, "GRPO: the most tokens in a completion; 512 if unset",
             {.least = 1, .below = 1 << 22}),
      {"temperature",
       &Options::rollout_temperature,
       kTrain,
       "GRPO: of the policy, as it is sampled and as it is trained; 1 if unset",
       {.least = 0.01, .below = 100 + 1e-9}},
      OPTION(beta, kTrain, "How closely to keep to the starting policy; if unset, 0 under grpo and 0.1 under dpo"),
      OPTION(loss_type, kTrain, "The first three are for grpo, and the rest for dpo; dapo or sigmoid if unset",
             one_of({"dapo", "grpo", "dr_grpo", "sigmoid", "ipo"})),
      OPTION(epsilon, kTrain, "GRPO: a ratio is clipped this far from 1; 0.2 if unset"),
      OPTION(epsilon_high, kTrain, "GRPO: the same above 1; epsilon if unset"),
      OPTION(scale_rewards, kTrain,
             "GRPO: whose standard deviation divides an advantage; group if unset. true is group, and false none",
             one_of({"group", "batch", "none", "true", "false"})),
      OPTION(num_iterations, kTrain, "GRPO: optimizer steps on each rollout; 1 if unset", {.least = 1, .below = 4097}),
      OPTION(mask_truncated_completions, kTrain,
             "GRPO: leave completions that did not end by themselves out of the loss"),
      OPTION(importance_sampling_level, kTrain,
             "GRPO: a ratio for each token, or their geometric mean for each sequence; token if unset",
             one_of({"token", "sequence"})),
  };
}

std::vector<Option> reward_program_options() {
  return {
      OPTION(reward_timeout, kTrain | kEval,
             "The time after which a function's batch, or a program's line, counts as hung; 5 minutes if unset",
             at_least(1e-3)),
  };
}

std::vector<Option> hardware_options() {
  return {
      OPTION(device, kRunsModel | kMeasure,
             "cpu, cuda, cuda:1 or any device that this LibTorch has; auto prefers an accelerator"),
      OPTION(precision, kRunsModel,
             "The type that layers compute in; auto is bf16 where the hardware has it, fp16 on older NVIDIA GPUs, and "
             "else fp32",
             one_of({"auto", "fp32", "bf16", "fp16"})),
      OPTION(kernels, kRunsModel | kMeasure, "Fused kernels where the device has them, or plain ATen everywhere",
             one_of({"auto", "portable"})),
      OPTION(disable_kernels, kRunsModel | kMeasure,
             "Fused kernels to turn off, by their names in braid doctor; each gives way to the next best"),
      OPTION(threads, kRunsModel | kMeasure, "CPU threads of each rank; one for each of its cores if unset",
             {.least = 1, .below = 4097}),
      OPTION(
          memory_limit, kTrain,
          "The most that a rank may hold: GPU memory, or on CPU its resident set; its share of what there is if unset"),
      OPTION(host_memory_limit, kTrain, "The most RAM that a GPU rank may hold; its share of the node's if unset"),
      OPTION(hardware, kPlanAlone | kConfigAlone,
             "Plan for GPUs such as 8xH100, for a file as braid measure prints, or for here; if unset, a recipe's "
             "hardware, or else here"),
      OPTION(full_determinism, kRunsModel,
             "The same bits on a GPU each time, at some cost in speed; a CPU always gives them"),
      OPTION(trace, kTrain,
             "Write a Perfetto timeline of the first steps, to the file given or to trace.json in output_dir"),
  };
}

std::vector<Option> launch_options() {
  const Allowed count{.least = 1, .below = 4097};
  return {
      OPTION(ranks, kTrain, "Workers on this node; one for each visible GPU if unset, and one on CPU", count),
      OPTION(gpus, kTrain, "The same as ranks, but refused if there are too few GPUs and device is auto", count),
      OPTION(nnodes, kTrain, "Nodes, each of which runs this command; 1 if unset", count),
      OPTION(node_rank, kTrain, "Which of the nodes this is, from 0"),
      OPTION(master_addr, kTrain, "The name or address of node 0"),
      OPTION(master_port, kTrain, "Where ranks meet; a free port on one node, and 29500 on several, if unset",
             {.below = 65536}),
      OPTION(print_launch, kTrain, "Train nothing, and print the command for each launcher, or for the one named",
             one_of({"braid", "torchrun", "accelerate", "deepspeed", "srun", "mpirun"})),
      OPTION(allow_partial_xgmi, kTrain,
             "Shard over 2 to 7 of a node's MI300X, though that leaves most of their links idle"),
      OPTION(rendezvous_timeout, kTrain, "Seconds to wait for all ranks to start", at_least(1)),
      OPTION(heartbeat_timeout, kTrain,
             "Seconds of silence after which a rank counts as dead; a busy rank is never silent", at_least(1)),
      OPTION(step_timeout, kTrain,
             "The time after which a step, or a pass of an evaluation, counts as hung; 0 is never. If unset, 10 "
             "minutes, plus 20 times the longest "
             "step so far, plus a checkpoint's time at 50 MB/s"),
  };
}

// The planner fills in those that are unset or auto.
std::vector<Option> layout_options() {
  const Allowed tier = one_of({"auto", "none", "host", "disk"});
  return {
      OPTION(zero, kTrain, "What ranks divide: 0 nothing, 1 the optimizer's state, 2 gradients too, 3 weights too",
             {.below = 4}),
      OPTION(shard_size, kTrain, "Ranks that share one copy of what is divided, for hybrid sharding", at_least(1)),
      OPTION(zero_hpz_partition_size, kTrain,
             "ZeRO++: this many neighbouring ranks, as a rule a node's, keep a second copy of the weights between "
             "them; 1 is off",
             at_least(1)),
      OPTION(pipeline_stages, kTrain | kGenerates, "Runs of layers, each on ranks of its own", at_least(1)),
      OPTION(pipeline_interleave, kTrain, "Separate runs of layers in each stage, for less idle time and more traffic",
             at_least(1)),
      OPTION(sequence_parallel, kTrain,
             "Ranks that divide each micro-batch's tokens, and trade them for heads in attention (Ulysses)",
             at_least(1)),
      OPTION(expert_parallel, kTrain, "Ranks that divide each layer's experts, and send each other the tokens for them",
             at_least(1)),
      OPTION(
          micro_batch_tokens, kRunsModel,
          "Tokens that a rank computes at once; a longer row runs alone, and a longer prompt is split. If unset, for "
          "eval 1,024 on CPU and 4,096 elsewhere, and for several answers at once 128 and 2,048",
          at_least(1)),
      OPTION(recompute, kTrain, "Compute blocks' activations again in backward, in place of keeping them"),
      OPTION(recompute_blocks, kTrain, "How many of each stage's blocks are recomputed; all if recompute is true",
             at_least(1)),
      OPTION(recompute_attention, kTrain, "Recomputed blocks run their attention again too, and keep only their input"),
      OPTION(tiled_mlp, kTrain, "Run each MLP on a tile of tokens at a time, and again in backward"),
      OPTION(tiled_vocabulary, kTrain, "Cut the head's tiles of logits along the vocabulary too, for a fourth product"),
      OPTION(offload_activations, kTrain, "Where blocks' activations wait for backward", tier),
      OPTION(offload_optimizer, kTrain, "Where gradients and AdamW's state are kept; the CPU then updates them", tier),
      OPTION(offload_params, kTrain, "Where weights are kept between their uses", tier),
      OPTION(offload_dir, kTrain | kMeasure, "A folder on a fast local disk, for offloading; output_dir if unset"),
      OPTION(max_sequences, kTrain | kEval | kGenerate | kServe,
             "Answers that a rank makes at once; if unset, 32 on CPU and 256 elsewhere, or in training as many of "
             "those as fit",
             {.least = 1, .below = 4097}),
      OPTION(gather_for_generation, kTrain,
             "Hold sharded or offloaded weights whole while generating, in place of fetching them for each token"),
  };
}

std::vector<Option> lossy_options() {
  return {
      OPTION(quantize, kRunsModel | kMerge,
             "Hold the blocks' frozen matrices in blocks of 64 such codes; if unset, as the adapter was trained, and "
             "else none",
             one_of({kQuantTypeNames.begin(), kQuantTypeNames.end()})),
      OPTION(grad_accum_dtype, kTrain, "The type that gradients are held, summed and sent in",
             one_of({"fp32", "bf16"})),
      OPTION(optimizer_state_dtype, kTrain, "The type that AdamW's moments are held in, rounded stochastically",
             one_of({"fp32", "bf16", "int8"})),
      OPTION(fp8_gemm, kTrain, "Multiply by the blocks' matrices in fp8, on an NVIDIA GPU from sm_89 on"),
      OPTION(cce_filter, kTrain, "Skip the head's backward for tiles of logits whose gradients are all under 2^-12"),
  };
}

std::vector<Option> lossy_exchange_options() {
  return {
      OPTION(zero_quantized_weights, kTrain, "ZeRO++, lossy: shards of weights are sent in int8"),
      OPTION(zero_quantized_gradients, kTrain,
             "ZeRO++, lossy: gradients go to their shards in int4, with error feedback"),
  };
}

std::vector<Option> saving_options() {
  return {
      OPTION(save_steps, kTrain,
             "Steps between checkpoints, under 1 a share of all steps, or epoch; 0 saves only when the run is "
             "interrupted"),
      OPTION(save_interval, kTrain,
             "The most work that is ever unsaved, as a time. If unset it is 10m, or no limit where save_steps is 0",
             at_least(1e-3)),
      OPTION(snapshot_steps, kTrain,
             "Steps between snapshots in shared memory; 0 uses none. If unset, a checkpoint passes through there where "
             "that fits and saves time"),
      OPTION(save_total_limit, kTrain, "Checkpoints to keep, beside the best; 0 keeps all"),
      OPTION(save_dtype, kTrain | kMerge,
             "The type of the exported weights; auto is bf16 after training in bf16, and else fp32",
             one_of({"auto", "fp32", "bf16"})),
      OPTION(resume, kTrain, "auto (the newest checkpoint in output_dir), never, or a checkpoint's folder"),
      OPTION(overwrite_output_dir, kTrain | kMerge | kExport,
             "Replace another run or model that Braid wrote in output_dir"),
      OPTION(max_restarts, kTrain,
             "How often Braid's launcher, on one node, starts the workers again after one has died or hung"),
      OPTION(max_runtime, kTrain, "Save and exit with 75 at the first step's end after this time", at_least(1e-3)),
  };
}

std::vector<Option> other_tools_options() {
  return {
      OPTION(config_format, kTrain,
             "Whose keys and defaults the config and the flags have; auto tells by the file's keys",
             one_of({"auto", "braid", "trl", "axolotl", "soup", "swift"})),
      OPTION(deepspeed, kTrain,
             "A JSON file for DeepSpeed, or zero0 to zero3, zero2_offload, zero3_offload or zero++; it must agree with "
             "the other settings"),
      OPTION(accelerate_config, kTrain, "A YAML file for accelerate launch; flags beat it"),
      OPTION(to, kConfigAlone, "Whose file to print", one_of({"braid", "deepspeed", "accelerate"})),
      OPTION(sources, kConfigAlone, "Show every value, and where it came from"),
  };
}

std::vector<Option> export_options() {
  return {
      OPTION(format, kExport,
             "What to write: hf is a model as transformers loads it, or an adapter as PEFT does; gguf is one file for "
             "llama.cpp, and a Modelfile for Ollama",
             one_of({"hf", "gguf"})),
      OPTION(type, kExport,
             "The type of the weights; auto is the one that they have, or that the checkpoint's run exports, but "
             "for gguf it is f16 unless that is bf16. f16 and q8_0 are for gguf only",
             one_of({"auto", "fp32", "bf16", "f16", "q8_0"})),
  };
}

std::vector<Option> generation_options() {
  const Allowed up_to_one{.below = 1 + 1e-9};
  const Allowed penalty{.least = -2, .below = 2 + 1e-9};
  return {
      OPTION(prompt, kGenerate, "One user turn"),
      OPTION(raw_prompt, kGenerate, "Continue the prompt as plain text, with no chat template"),
      OPTION(max_tokens, kSamples, "The longest answer", at_least(1)),
      OPTION(temperature, kSamples, "0 takes the likeliest token each time"),
      OPTION(top_k, kSamples, "Sample from this many of the likeliest tokens; 0 is all"),
      OPTION(top_p, kSamples, "Sample from the fewest tokens that have this much of the probability", up_to_one),
      OPTION(min_p, kSamples, "Leave out tokens with less than this share of the likeliest one's probability",
             up_to_one),
      OPTION(repetition_penalty, kSamples, "Divides the logits of tokens in the prompt or the answer so far",
             {.least = 0.01, .below = 100 + 1e-9}),
      OPTION(presence_penalty, kSamples, "Taken from the logit of each token in the answer so far", penalty),
      OPTION(frequency_penalty, kSamples, "The same, for each time that the token is there", penalty),
      OPTION(stop, kSamples, "An answer ends before the first of these texts", {.verbatim = true}),
      OPTION(max_context, kChat | kServe,
             "The most tokens in a prompt and its answer; if unset, the model's limit, or what the cache holds",
             at_least(2)),
      OPTION(cache_tokens, kGenerates,
             "The size of the cache of keys and values; if unset, what max_sequences can fill, within half of the free "
             "RAM or 85% of the free GPU memory",
             at_least(2)),
  };
}

std::vector<Option> server_options() {
  return {
      OPTION(host, kServe, "The address to listen on; 0.0.0.0 is all"),
      OPTION(port, kServe, "The port to listen on; 0 is any free one", {.below = 65536}),
      OPTION(api_key, kServe, "What clients must send as their bearer token; BRAID_API_KEY if unset, and else none"),
      OPTION(allowed_origins, kServe,
             "The origins of web pages that may call the server, such as http://localhost:3000; * is all"),
      OPTION(served_model_name, kServe, "The model's name in requests; model as it was typed if unset"),
      OPTION(adapter, kServe,
             "NAME=DIR: a LoRA adapter to serve beside the model, by that name; repeat it for several"),
      OPTION(max_queue, kServe, "Requests that may wait for their turn; one more is refused with 429", {.below = 4097}),
      OPTION(max_body, kServe, "The largest request, as a size; a larger one is refused with 413"),
  };
}

std::vector<Option> output_options() {
  return {
      OPTION(json, kEval | kData | kDoctor | kPlanAlone, "Print JSON and nothing else"),
      OPTION(per_row, kEval, "Print each row's loss too"),
      OPTION(runs, kReport, "The output_dir of each run to show"),
      OPTION(shell, kCompletion, "Whose script to print", one_of({"bash", "zsh", "fish"})),
      OPTION(verbose, kDoctor, "Give the reason for each verdict"),
  };
}

#undef OPTION

}  // namespace

std::string Option::flag() const {
  std::string text = fmt::format("--{}", name);
  std::ranges::replace(text, '_', '-');
  return text;
}

std::span<const OptionArea> option_table() {
  static const std::vector<OptionArea> table{
      {"Job", true, job_options()},
      {"Data", true, data_options()},
      {"Optimisation", true, optimisation_options()},
      {"Evaluation", false, evaluation_options()},
      {"Adapters", true, adapter_options()},
      {"Experts", true, expert_options()},
      {"GRPO and DPO", true, post_training_options()},
      {"Reward programs", false, reward_program_options()},
      {"Hardware", false, hardware_options()},
      {"Launch", false, launch_options()},
      {"Layout", false, layout_options()},
      {"Lossy", true, lossy_options()},
      {"Lossy exchange", false, lossy_exchange_options()},
      {"Saving", false, saving_options()},
      {kOtherToolsArea, false, other_tools_options()},
      {"Export", false, export_options()},
      {"Generation", false, generation_options()},
      {"Server", false, server_options()},
      {"Output", false, output_options()},
  };
  return table;
}

const OptionArea& area_named(std::string_view name) {
  return *std::ranges::find(option_table(), name, &OptionArea::name);
}

std::vector<const Option*> options_of(Command command) {
  std::vector<const Option*> options;
  for (const OptionArea& area : option_table()) {
    for (const Option& option : area.options) {
      if ((option.commands & command) != 0) options.push_back(&option);
    }
  }
  return options;
}

const Option* option_if_any(std::string_view name, Command command) {
  const std::vector<const Option*> options = options_of(command);
  const auto found = std::ranges::find(options, with_underscores(name), &Option::name);
  return found == options.end() ? nullptr : *found;
}

const Option& find_option(std::string_view name, Command command, std::string_view origin) {
  if (const Option* option = option_if_any(name, command)) return *option;
  if (const Option* other = option_if_any(name, kAnyCommand))
    throw InputError("{}: {} has no effect on this command", origin, other->name);
  if (options_of(command).empty()) throw InputError("{}: this command takes no options", origin);
  const std::optional<std::string> nearest = nearest_name(with_underscores(name), option_names(command));
  if (!nearest) throw InputError("{}: no such option; --help lists them", origin);
  throw InputError("{}: no such option; the nearest is {} ({})", origin, *nearest,
                   option_if_any(*nearest, command)->flag());
}

std::vector<std::string> option_names(Command command) {
  std::vector<std::string> names;
  for (const Option* option : options_of(command)) names.emplace_back(option->name);
  return names;
}

std::string with_underscores(std::string_view name) {
  std::string text(name);
  std::ranges::replace(text, '-', '_');
  return text;
}

}  // namespace braid::config
