#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace braid::config {

// A JSON object, as text.
struct JsonText {
  std::string text;
};

// How often something happens: every `steps` steps, every `share` of the total steps, or each epoch.
struct Interval {
  int64_t steps = 0;
  double share = 0;
  bool each_epoch = false;

  bool is_never() const { return steps == 0 && share == 0 && !each_epoch; }
};

// A size in bytes. Zero means unset.
struct ByteSize {
  int64_t bytes = 0;
};

struct Duration {
  double seconds = 0;
};

// A boolean option that may be given a word in place of true.
struct SwitchOrWord {
  bool on = false;
  std::string word;
};

// Every setting of every command, at its default. The option table gives each its name, help and range. An empty
// optional is filled in by a rule that the help states.
struct Options {
  // The fallback for max_length where a sequence length is needed and no data gives one.
  static constexpr int64_t kFallbackMaxLength = 2048;

  std::string model;
  std::string base_model;
  std::string model_revision;
  JsonText model_overrides;
  std::string init = "pretrained";
  std::string task = "sft";
  std::string output_dir;
  std::string recipe;
  int64_t seed = 42;

  std::vector<std::string> data;
  std::vector<std::string> data_weights;
  std::string dataset_config;
  std::string text_unit = "document";
  std::string prompt_format = "auto";
  JsonText columns;
  std::string prompt_template;
  std::string answer_template;
  JsonText placeholders;
  std::vector<std::string> row_shapes;
  std::optional<int64_t> max_samples;
  std::optional<int64_t> max_length;
  bool drop_long_rows = false;
  bool shuffle = true;
  std::string train_on = "assistant";
  bool completion_only_loss = false;
  bool alpaca_prompt = false;
  std::vector<std::string> add_tokens;
  std::optional<int64_t> max_pixels;
  bool train_vision = false;
  JsonText special_tokens;
  std::string chat_template;
  JsonText chat_template_kwargs;
  std::optional<std::string> system_prompt;
  bool skip_bad_rows = false;

  std::optional<int64_t> global_batch_size;
  std::optional<int64_t> per_device_train_batch_size;
  std::optional<int64_t> gradient_accumulation_steps;
  bool packing = false;
  double num_train_epochs = 3;
  std::optional<int64_t> max_steps;
  std::optional<double> learning_rate;
  std::string lr_scheduler_type = "linear";
  JsonText lr_scheduler_kwargs;
  std::optional<double> warmup_steps;
  std::optional<double> warmup_ratio;
  double weight_decay = 0;
  bool decay_norms_and_biases = false;
  double max_grad_norm = 1;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.999;
  double adam_epsilon = 1e-8;

  std::vector<std::string> eval_data;
  double val_split = 0;
  Interval eval_steps{.each_epoch = true};
  bool eval_on_start = false;
  std::optional<int64_t> eval_limit;
  JsonText eval_generation_config;
  bool load_best_model_at_end = false;
  std::optional<int64_t> early_stopping_patience;

  int64_t lora_r = 0;
  std::optional<double> lora_alpha;
  double lora_dropout = 0;
  std::vector<std::string> lora_target_modules;
  std::vector<std::string> lora_target_parameters;
  std::vector<std::string> modules_to_save;
  bool use_rslora = false;
  bool use_dora = false;

  std::optional<double> moe_capacity_factor;
  std::string moe_drop_policy;
  std::optional<double> router_aux_loss_coef;
  double router_z_loss_coef = 0;
  double moe_bias_update_rate = 0;

  std::vector<std::string> reward;
  std::vector<std::string> reward_weights;
  std::optional<int64_t> num_generations;
  std::optional<int64_t> max_completion_length;
  std::optional<double> rollout_temperature;  // train's `temperature`
  std::optional<double> beta;
  std::string loss_type;
  std::optional<double> epsilon;
  std::optional<double> epsilon_high;
  std::string scale_rewards;
  std::optional<int64_t> num_iterations;
  bool mask_truncated_completions = false;
  std::string importance_sampling_level;
  std::vector<std::string> tools;
  std::string environment_factory;
  std::optional<int64_t> max_tool_calling_iterations;
  std::optional<Duration> tool_timeout;
  std::optional<double> desirable_weight;
  std::optional<double> undesirable_weight;
  std::string teacher_model;
  std::string teacher_quantize;
  std::string distill_on;
  std::optional<Duration> reward_timeout;

  std::string device = "auto";
  std::string precision = "auto";
  std::string kernels = "auto";
  std::vector<std::string> disable_kernels;
  std::optional<int64_t> threads;
  ByteSize memory_limit;
  ByteSize host_memory_limit;
  std::string hardware;
  bool full_determinism = false;
  SwitchOrWord trace;

  std::optional<int64_t> ranks;
  std::optional<int64_t> gpus;
  std::optional<int64_t> nnodes;
  std::optional<int64_t> node_rank;
  std::string master_addr;
  std::optional<int64_t> master_port;
  SwitchOrWord print_launch;
  bool allow_partial_xgmi = false;
  int64_t rendezvous_timeout = 900;
  int64_t heartbeat_timeout = 30;
  std::optional<Duration> step_timeout;

  std::optional<int64_t> zero;
  std::optional<int64_t> shard_size;
  std::optional<int64_t> zero_hpz_partition_size;
  std::optional<int64_t> pipeline_stages;
  std::optional<int64_t> pipeline_interleave;
  std::optional<int64_t> sequence_parallel;
  std::optional<int64_t> expert_parallel;
  std::optional<int64_t> micro_batch_tokens;
  std::optional<bool> recompute;
  std::optional<int64_t> recompute_blocks;
  std::optional<bool> recompute_attention;
  std::optional<bool> tiled_mlp;
  std::optional<bool> tiled_vocabulary;
  std::string offload_activations = "auto";
  std::string offload_optimizer = "auto";
  std::string offload_params = "auto";
  std::string offload_dir;
  std::optional<int64_t> max_sequences;
  std::optional<bool> gather_for_generation;

  std::string quantize;
  std::string grad_accum_dtype = "fp32";
  std::string optimizer_state_dtype = "fp32";
  bool fp8_gemm = false;
  SwitchOrWord int8_gemm;
  bool cce_filter = false;
  bool zero_quantized_weights = false;
  bool zero_quantized_gradients = false;

  Interval save_steps{.steps = 100};
  std::optional<Duration> save_interval;
  std::optional<int64_t> snapshot_steps;
  int64_t save_total_limit = 2;
  std::string save_dtype = "auto";
  std::string resume = "auto";
  bool overwrite_output_dir = false;
  int64_t max_restarts = 3;
  std::optional<Duration> max_runtime;

  std::vector<std::string> report_to;
  std::optional<std::string> run_name;
  std::optional<Duration> report_timeout;
  bool push_to_hub = false;
  std::string hub_model_id;
  bool hub_private_repo = true;
  std::vector<std::string> over;

  std::string config_format = "auto";
  std::string deepspeed;
  std::string accelerate_config;
  std::string to = "braid";
  bool sources = false;

  std::string format = "hf";
  std::string type = "auto";
  std::vector<std::string> check_data;

  std::optional<std::string> prompt;
  std::vector<std::string> image;
  bool raw_prompt = false;
  int64_t max_tokens = 256;
  double temperature = 0;
  int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
  double repetition_penalty = 1;
  double presence_penalty = 0;
  double frequency_penalty = 0;
  std::vector<std::string> stop;
  JsonText response_format;
  std::optional<int64_t> max_context;
  std::optional<int64_t> cache_tokens;

  std::string host = "127.0.0.1";
  int64_t port = 8000;
  std::optional<std::string> api_key;
  std::optional<std::string> served_model_name;
  std::vector<std::string> adapter;
  std::vector<std::string> allowed_origins;
  int64_t max_queue = 256;
  ByteSize max_body{8 << 20};

  bool json = false;
  bool per_row = false;
  bool verbose = false;
  std::vector<std::string> runs;
  std::string shell = "bash";
};

}  // namespace braid::config
