#include "base/json.h"
#include "config/import/datasets.h"
#include "config/import/tools.h"
#include "config/words.h"

namespace braid::config::keys {
namespace {

void read_dataset_type(const Key& key) {
  if (key.entry().kind == Entry::Kind::map) key.refuse("write this format as prompt_template and answer_template");
  const std::string kind =
      choose(key, {{"chat_template chat_template.default chat_template.argilla_chat sharegpt", "chat"},
                   {"alpaca", "alpaca"},
                   {"completion", "text"},
                   {"chatml chatml.default chatml.argilla chatml.argilla_chat chatml.icr chatml.intel "
                    "chatml.prompt_pairs chatml.ultra",
                    "chatml"},
                   {"llama3 llama3.default llama3.argilla llama3.argilla_chat llama3.icr llama3.intel "
                    "llama3.prompt_pairs llama3.ultra",
                    "llama3"}});
  // The part after the dot names the columns of a pair, which Braid recognises by itself.
  if (kind == "chatml" || kind == "llama3") {
    key.set("chat_template", kind);
    key.imply("prompt_format", "auto");
  }
  if (kind == "alpaca") key.set("alpaca_prompt", "true");
  if (kind == "chat") {
    key.ignore("Braid tells each row's shape by its fields");
    key.imply("prompt_format", "auto");
  }
  if (kind != "text") return;
  key.append_to("row_shapes", "text");
  key.imply("drop_long_rows", "false");
}

KeyTable dataset_keys() {
  const KeyTable message{"axolotl", {{"role", names_for("role")}, {"content", names_for("content")}}};
  const KeyTable roles{"axolotl",
                       {{"system", names_for("system")},
                        {"user", names_for("user")},
                        {"assistant", names_for("assistant")},
                        {"tool", names_for("tool")}}};
  return {
      "axolotl",
      {
          {"type", read_dataset_type},
          {"chat_template conversation", read_template_name},
          {"field", column_for("text")},
          {"field_messages", column_for("messages")},
          {"field_tools", column_for("tools")},
          {"field_system", column_for("system")},
          {"field_chosen", column_for("chosen")},
          {"field_rejected", column_for("rejected")},
          {"message_property_mappings", section(message)},
          {"message_field_role", names_for("role")},
          {"message_field_content", names_for("content")},
          {"message_field_training", only("weight train training", kReadOtherwise)},
          {"field_thinking template_thinking_key", only("reasoning_content thinking reasoning", kReadOtherwise)},
          {"roles", section(roles)},
          {"roles_to_train", only("assistant gpt", "Braid trains the assistant's turns, or all with train_on_inputs")},
          {"train_on_eos train_on_eot", only("turn", "Braid trains the end of each trained turn")},
          {"shards shards_idx drop_system_message split_thinking chat_template_jinja input_transform "
           "message_field_training_detail",
           unsupported(kNotImplemented)},
      }};
}

void read_adapter(const Key& key) {
  const std::string kind = choose(key, {{"lora", "lora"}, {"qlora", "qlora"}, {"none", ""}});
  if (kind.empty()) return key.set("lora_r", "0");
  if (kind == "qlora") key.set("quantize", "nf4");
  if (key.sibling("lora_model_dir")) return;
  key.imply("lora_r", "8");
  add_lora_defaults(key.importer(), "axolotl", "8", "0");
}

void read_targets(const Key& key) {
  std::vector<std::string> names;
  if (key.sibling("lora_target_linear") && key.sibling("lora_target_linear")->on()) names.emplace_back("all-linear");
  if (key.sibling("lora_target_modules"))
    std::ranges::move(key.sibling("lora_target_modules")->texts(), std::back_inserter(names));
  if (names.empty()) {
    key.ignore("it is off");
  } else {
    key.set_list("lora_target_modules", names);
  }
}

// Converts a count per epoch to a fraction of the total steps, as axolotl does.
Action times_per_epoch(std::string_view option) {
  return [option](const Key& key) {
    if (key.entry().is_off()) return key.ignore("it is off");
    const double epochs = key.sibling("num_epochs") ? key.sibling("num_epochs")->number() : 1;
    const bool by_flag = key.importer().settings().is_set("num_train_epochs");
    const double times = key.number() * (by_flag ? key.options().num_train_epochs : epochs);
    key.set(option, key.number() == 1 || times <= 1 ? "epoch" : fmt::to_string(1 / times));
  };
}

void read_scheduler(const Key& key) {
  const bool has_floor = key.word() == "cosine" && key.sibling_is_on("cosine_min_lr_ratio");
  key.set("lr_scheduler_type", has_floor ? "cosine_with_min_lr" : key.text());
}

void read_cosine_floor(const Key& key) {
  if (key.entry().is_off()) return key.ignore("it is off");
  key.imply("lr_scheduler_type", "cosine_with_min_lr");
  key.add_to("lr_scheduler_kwargs", "min_lr_rate", key.number());
}

void read_plugins(const Key& key) {
  for (const std::string& name : key.texts()) {
    constexpr std::array kOnlyKernels{".LigerPlugin", ".CutCrossEntropyPlugin", ".KernelsPlugin",
                                      ".FlaSm120ShimPlugin"};
    if (std::ranges::none_of(kOnlyKernels, [&](const char* plugin) { return name.ends_with(plugin); }))
      key.refuse("Braid runs no plugins, and has nothing like {}", name);
  }
  key.ignore(kOwnKernels);
}

void add_tokens(const Key& key) {
  for (const std::string& token : key.texts()) key.append_to("add_tokens", token);
}

// axolotl uploads whenever it has a repository.
void read_hub_model_id(const Key& key) {
  key.pass_to("hub_model_id");
  key.imply("push_to_hub", "true");
}

Action use_tracker(std::string name) {
  return [tracker = std::move(name)](const Key& key) {
    if (key.on()) {
      key.append_to("report_to", tracker);
    } else {
      key.ignore("it is off");
    }
  };
}

}  // namespace

KeyTable axolotl() {
  const auto replace_token = [](const Key& key) { key.add_to("special_tokens", key.entry().name, key.text()); };
  const KeyTable special_tokens{"axolotl",
                                {{"bos_token eos_token", replace_token},
                                 {"pad_token", ignored(kAny, kNoPadding)},
                                 {"unk_token", ignored(kAny, kOwnLoading)},
                                 {"additional_special_tokens", add_tokens}}};
  const KeyTable own{
      "axolotl",
      {
          {"base_model", [](const Key& key) { key.pass_to(key.sibling("lora_model_dir") ? "base_model" : "model"); }},
          {"model_type type_of_model",
           [](const Key& key) {
             if (!key.text().ends_with("ForCausalLM") && !key.text().ends_with("ForConditionalGeneration"))
               key.refuse("Braid trains causal language models");
             key.ignore(kOwnLoading);
           }},
          {"lora_model_dir", to("model")},
          {"revision_of_model", to("model_revision")},
          {"model_config overrides_of_model_config", to("model_overrides")},
          {"base_model_config tokenizer_config",
           [](const Key& key) {
             if (!key.sibling("base_model") || key.text() != key.sibling("base_model")->text())
               key.refuse("Braid takes the config and the tokenizer from the model's own folder");
             key.ignore(kOwnLoading);
           }},
          {"special_tokens", section(special_tokens)},
          {"tokens", add_tokens},
          {"added_tokens_overrides", unsupported("Braid renames no token; list the new ones in tokens")},
          {"resize_token_embeddings_to_32x", ignored(kSwitch, "Braid's kernels take a vocabulary of any size")},
          {"rl",
           [](const Key& key) {
             key.set("task", choose(key, {{"dpo ipo", "dpo"}, {"grpo", "grpo"}, {"kto", "kto"}}));
             if (key.word() == "ipo") key.set("loss_type", "ipo");
           }},
          {"rl_beta dpo_beta", to("beta")},
          {"kto_desirable_weight", to("desirable_weight")},
          {"kto_undesirable_weight", to("undesirable_weight")},
          {"trl", section(trl())},

          {"datasets", [](const Key& key) { read_datasets(key, "data", dataset_keys()); }},
          {"test_datasets", [](const Key& key) { read_datasets(key, "eval_data", dataset_keys()); }},
          {"val_set_size", to("val_split")},
          {"sequence_len", to("max_length")},
          {"excess_length_strategy", to("drop_long_rows", {{"drop", "true"}, {"truncate", "false"}})},
          {"sample_packing", to("packing")},
          {"train_on_inputs", to("train_on", {{"true", "all"}, {"false", "assistant"}})},
          {"chat_template", read_template_name},
          {"chat_template_jinja",
           unsupported("save the template as a file that ends in .jinja, and name that in chat_template")},
          {"default_system_message",
           [](const Key& key) {
             key.pass_to("system_prompt");
             key.warn("it opens each chat that has no system turn, where axolotl only replaces a template's own");
           }},
          {"curriculum_sampling sample_packing_sequentially", if_on("shuffle", "false")},

          {"adapter", read_adapter},
          {"lora_r",
           [](const Key& key) {
             if (key.sibling_is_on("adapter")) {
               key.pass_to("lora_r");
             } else {
               key.ignore("adapter is blank");
             }
           }},
          {"lora_target_modules lora_target_linear", read_targets},
          {"quantize_moe_experts", ignored(kSwitch, "quantize covers the experts too")},
          {"peft_use_dora", to("use_dora")},
          {"peft_use_rslora", to("use_rslora")},

          {"micro_batch_size", to("per_device_train_batch_size")},
          {"batch_size", unsupported("say it as micro_batch_size and gradient_accumulation_steps")},
          {"num_epochs", to("num_train_epochs")},
          {"optimizer", read_optimizer},
          {"lr_scheduler", read_scheduler},
          {"cosine_min_lr_ratio", read_cosine_floor},
          {"warmup_steps", [](const Key& key) { key.set("warmup_steps", key.number() == 1 ? "2" : key.text()); }},
          {"evals_per_epoch", times_per_epoch("eval_steps")},
          {"saves_per_epoch", times_per_epoch("save_steps")},
          {"loss_watchdog_threshold",
           [](const Key& key) { key.warn("Braid stops a run only when its gradients are not finite"); }},

          {"float32", if_on("precision", "fp32")},
          {"fp8", if_on("fp8_gemm", "true")},
          {"sequence_parallel_degree context_parallel_size", to("sequence_parallel")},
          {"dp_shard_size", to("shard_size")},
          {"tensor_parallel_size", only("1", "Braid has no tensor parallelism; use zero 3 or pipeline_stages")},
          {"plugins", read_plugins},

          {"hub_model_id", read_hub_model_id},
          {"push_dataset_to_hub", unsupported("Braid uploads no data; remove this")},
          {"pretraining_dataset dataset_exact_deduplication min_sample_len unfrozen_parameters reward_model qat "
           "quantization gptq peft peft_layers_to_transform peft_layer_replication peft_trainable_token_indices "
           "lora_fan_in_fan_out lora_rank_pattern lora_alpha_pattern loraplus_lr_ratio relora relora_steps "
           "lisa_n_layers "
           "jagged_restart_steps lr_groups embedding_lr embedding_lr_scale lr_quadratic_warmup "
           "cosine_constant_lr_ratio "
           "noisy_embedding_alpha fix_untrained_tokens use_pose s2_attention dpo_use_weighting dpo_label_smoothing "
           "rpo_alpha model_kwargs bnb_config_kwargs do_bench_eval do_causal_lm_eval use_ray merge_lora",
           unsupported(kNotImplemented)},

          {"flash_attention sdp_attention xformers_attention flex_attention eager_attention flash_attn_* flash_optimum "
           "liger_* lora_*_kernel cut_cross_entropy chunked_cross_entropy deepcompile use_kernels use_scattermoe "
           "use_sonicmoe fused_attn_kernel",
           ignored(kSwitch, kOwnKernels)},
          {"attention flex_attn_compile_kwargs experts_implementation tiled_mlp_* chunked_cross_entropy_num_chunks "
           "heads_k_stride ring_attn_func gc_steps expert_backend moe_grouped_backend autotune_* nf4_backend",
           ignored(kAny, kOwnKernels)},
          {"tokenizer_type tokenizer_use_fast tokenizer_legacy is_*_derived_model strict "
           "hf_use_auth_token lora_on_cpu qlora_sharded_model_loading embeddings_skip_upcast eot_tokens "
           "processor_type experimental_skip_move_to_device",
           ignored(kAny, kOwnLoading)},
          {"dataset_prepared_path dataset_processes dataset_keep_in_memory skip_prepare_dataset streaming "
           "shuffle_merged_datasets shuffle_before_merging_datasets",
           ignored(kAny, kOwnReading)},
          {"pad_to_sequence_len eval_sample_packing sample_packing_* multipack_real_batches batch_flattening "
           "eval_batch_size",
           ignored(kAny, kNoPadding)},
          {"use_wandb", use_tracker("wandb")},
          {"use_mlflow", use_tracker("mlflow")},
          {"use_comet", unsupported(kNoTracker)},
          {"mlflow_tracking_uri mlflow_experiment_name", tracker_variable("mlflow")},
          {"mlflow_*", ignored(kAny, kOwnTrackers)},
          {"comet_* use_tensorboard include_tkps profiler_steps* eval_table_* "
           "eval_max_new_tokens loss_watchdog_patience",
           ignored(kAny, kOwnLogs)},
          {"auto_resume_from_checkpoints save_first_step fsdp_final_state_dict_type", ignored(kAny, kOwnCheckpoints)},
          {"ddp world_size dp_replicate_size fsdp_version", ignored(kAny, kOwnLaunch)},
          {"precompute_ref_log_probs", ignored(kSwitch, "the reference is always scored first")},
          {"vllm", ignored(kAny, "Braid samples from the live weights itself")},
      },
      true};
  return own.then(trainer());
}

void fill_in_axolotl(Importer& importer, const Entry& /*file*/) {
  importer.add_defaults("axolotl", {{"output_dir", "model-out"},
                                    {"max_length", "512"},
                                    {"per_device_train_batch_size", "1"},
                                    {"num_train_epochs", "1"},
                                    {"lr_scheduler_type", "cosine"},
                                    {"warmup_ratio", "0.03"},
                                    {"save_steps", "epoch"},
                                    {"save_total_limit", "4"}});
  if (importer.settings().options().task != "grpo") importer.add_defaults("axolotl", {{"drop_long_rows", "true"}});
  // axolotl passes pairs and prompts that have no `type` to TRL unformatted.
  if (importer.settings().options().task != "sft") importer.add_defaults("axolotl", {{"prompt_format", "plain"}});
}

}  // namespace braid::config::keys
