#include "base/json.h"
#include "config/import/tools.h"
#include "config/words.h"

namespace braid::config::keys {
namespace {

const Choices kTypes{{"bfloat16 bf16", "bf16"}, {"float16 fp16", "fp16"}, {"float32 fp32", "fp32"}, {"auto", "auto"}};

Action precision_switch(const std::string& type) {
  return [type](const Key& key) {
    if (key.word() == "auto") return key.imply("precision", "auto");
    if (key.word() == "full" || key.on()) return key.set("precision", type);
    for (const char* name : {"dtype", "torch_dtype"}) {
      if (key.sibling(name) && choose(*key.sibling(name), kTypes) == type) return;
    }
    rule_out_precision(key, type);
  };
}

void read_dtype(const Key& key) {
  const std::string type = choose(key, kTypes);
  const bool is_mixed = std::ranges::any_of(std::array{"bf16", "fp16"}, [&](const char* name) {
    return key.sibling_is_on(name) && (!key.entry().is_flag() || key.sibling(name)->entry().is_flag());
  });
  if (is_mixed || type == "auto") return key.ignore("trained weights are held in fp32, and others as they are stored");
  const bool is_trls = !key.entry().is_flag() && key.sibling("model_name_or_path");
  if (is_trls && type != "bf16" && !key.sibling("bf16")) return key.ignore("TRL computes in bf16 unless bf16 is false");
  key.set("precision", type);
}

void read_activation_offload(const Key& key) {
  const std::string tier = choose(key, {{"true cpu legacy", "host"}, {"disk", "disk"}, {"false", ""}});
  if (tier.empty()) {
    key.ignore("it is off");
  } else {
    key.set("offload_activations", tier);
  }
}

// An eval or save strategy overrides a number of steps, unless only the number comes from a flag.
void replace_steps(const Key& strategy, std::string_view option, const std::string& steps) {
  if (strategy.entry().is_flag()) strategy.importer().unset(option);
  strategy.set(option, steps);
}

void read_eval_strategy(const Key& key) {
  if (key.entry().name == "evaluation_strategy" && key.sibling("eval_strategy"))
    return key.ignore("eval_strategy replaces it");
  const std::string strategy = choose(key, {{"no", "no"}, {"steps", "steps"}, {"epoch", "epoch"}});
  if (strategy == "no") return key.ignore("only eval_data and val_split bring an evaluation");
  if (strategy == "epoch") replace_steps(key, "eval_steps", "epoch");
  key.imply("eval_steps", key.sibling("logging_steps") ? key.sibling("logging_steps")->text() : "10");
  key.defer([](const Key& deferred) {
    if (deferred.options().eval_data.empty() && deferred.options().val_split == 0)
      deferred.refuse("there are no rows to evaluate on; set eval_data or val_split");
  });
}

// A number of steps applies only if the strategy is "steps" or is not given.
Action steps_for(std::string_view option, std::string_view strategies) {
  return [=](const Key& key) {
    for (const std::string& name : split_words(strategies)) {
      if (key.sibling(name) && key.sibling(name)->word() != "steps") return key.ignore("the strategy is not steps");
    }
    key.pass_to(option);
  };
}

void read_save_strategy(const Key& key) {
  const std::string steps = choose(key, {{"no", "0"}, {"epoch", "epoch"}, {"steps", "500"}});
  if (key.word() == "steps") {
    key.imply("save_steps", steps);
  } else {
    replace_steps(key, "save_steps", steps);
  }
}

void read_resume(const Key& key) {
  const std::optional<bool> truth = parse_bool(key.text());
  if (truth == false) return key.ignore("the same command always resumes an unfinished run");
  key.set("resume", truth ? "auto" : key.text());
}

void read_max_steps(const Key& key) {
  if (parse_number(key.text()) <= 0 && parse_number(key.text())) {
    key.ignore("it is off");
  } else {
    key.pass_to("max_steps");
  }
}

// For a key that would change where an upload goes, or in whose name.
Action refused_with_upload(std::string_view reason) {
  return [reason](const Key& key) {
    key.defer([reason](const Key& deferred) {
      if (deferred.options().push_to_hub) deferred.refuse("{}", reason);
      deferred.ignore("nothing is uploaded");
    });
  };
}

}  // namespace

void read_double_quant(const Key& key) {
  if (key.on()) key.warn("Braid's NF4 keeps its blocks' scales exact, for 0.4 bits more a weight");
}

void rule_out_precision(const Key& key, const std::string& type) {
  key.deny("precision", type);
  if (type == "bf16") key.imply("precision", "fp32");
}

void read_recompute(const Key& key) {
  const std::string way = choose(key, {{"true full selective medium unsloth", "true"},
                                       {"false", "false"},
                                       {"auto", "auto"},
                                       {"offload", "host"},
                                       {"offload_disk", "disk"}});
  // This is only implied, since FSDP's own activation checkpointing may be on as well.
  if (way == "false" || way == "auto") return key.imply("recompute", way);
  key.set("recompute", "true");
  if (way != "true") key.set("offload_activations", way);
}

void read_optimizer(const Key& key) {
  key.set("optimizer_state_dtype",
          choose(key, {{"adamw_torch adamw_torch_fused adamw_hf adamw_apex_fused paged_adamw_32bit", "fp32"},
                       {"adamw_8bit adamw_bnb_8bit paged_adamw_8bit adamw_torch_8bit ao_adamw_8bit", "int8"}}));
}

void read_template_name(const Key& key) {
  if (key.word() == "tokenizer_default") return key.ignore("the model's own template is the default");
  if (key.word().ends_with(".jinja")) return key.pass_to("chat_template");
  if (key.word() == "jinja" || key.text().find('{') != std::string::npos)
    key.refuse("save the template as a file that ends in .jinja, and name that here");
  key.set("chat_template", choose(key, {{"chatml", "chatml"},
                                        {"llama3", "llama3"},
                                        {"qwen_25 qwen2.5", "qwen2"},
                                        {"qwen3", "qwen3"},
                                        {"qwen3_5", "qwen3_5"},
                                        {"gemma3", "gemma3"},
                                        {"phi_3 phi_35", "phi3"}}));
}

void add_lora_defaults(Importer& importer, std::string_view tool, const std::string& alpha,
                       const std::string& dropout) {
  importer.add_defaults(tool, {{"lora_alpha", alpha}, {"lora_target_modules", "q_proj v_proj"}});
  if (importer.settings().options().task != "grpo") return importer.add_defaults(tool, {{"lora_dropout", dropout}});
  if (parse_number(dropout) > 0 && !importer.settings().is_set("lora_dropout"))
    importer.settings().add_note(
        fmt::format("warning: GRPO runs with no lora_dropout, where {} has {}", tool, dropout));
}

KeyTable trainer() {
  return {
      .rules = {
          {"bf16 bfloat16", precision_switch("bf16")},
          {"fp16 float16", precision_switch("fp16")},
          {"dtype torch_dtype", read_dtype},
          {"use_cpu no_cuda", if_on("device", "cpu")},
          {"activation_checkpointing gradient_checkpointing", read_recompute},
          {"activation_offloading", read_activation_offload},
          {"fsdp", read_fsdp_words},
          {"fsdp_config", read_fsdp_config},
          {"deepspeed",
           [](const Key& key) {
             if (key.entry().kind != Entry::Kind::map && !key.entry().is_off()) key.pass_to("deepspeed");
           }},

          {"load_in_4bit", if_on("quantize", "nf4")},
          {"load_in_8bit", if_on("quantize", "int8")},
          {"bnb_4bit_quant_type", only("nf4", "Braid's 4 bits are nf4")},
          {"use_bnb_nested_quant bnb_4bit_use_double_quant", read_double_quant},
          {"bnb_4bit_quant_storage bnb_4bit_compute_dtype", ignored(kAny, kOwnLoading)},
          {"lora_modules_to_save", to("modules_to_save")},

          {"optim", read_optimizer},
          {"max_steps", read_max_steps},
          {"data_seed", [](const Key& key) { key.warn("Braid shuffles by seed, in an order of its own"); }},
          {"train_sampling_strategy", to("shuffle", {{"random", "true"}, {"sequential", "false"}})},
          {"eval_strategy evaluation_strategy", read_eval_strategy},
          {"eval_steps", steps_for("eval_steps", "eval_strategy evaluation_strategy")},
          {"metric_for_best_model", only("loss eval_loss", "Braid's best has the lowest loss, or the highest reward")},
          {"save_strategy", read_save_strategy},
          {"save_steps", steps_for("save_steps", "save_strategy")},
          {"resume_from_checkpoint", read_resume},
          {"overwrite_output_dir", ignored(kSwitch, "only Braid's own --overwrite-output-dir replaces a run")},

          {"average_tokens_across_devices", only("true", "Braid averages the loss over all of a step's labels")},
          {"group_by_length", unsupported("Braid draws rows at random, and pads nothing; remove this")},
          {"auto_find_batch_size",
           unsupported("Braid keeps the batch size, and fits it by micro-batches; remove this")},
          {"label_smoothing_factor neftune_noise_alpha optim_args optim_target_modules dataloader_drop_last "
           "greater_is_better eval_delay ignore_data_skip parallelism_config "
           "accelerator_config",
           unsupported(kNotImplemented)},

          {"logging_steps", ignored(kNumber, kOwnLogs)},
          {"report_to", to("report_to")},
          {"run_name", to("run_name")},
          {"wandb_mode wandb_project wandb_entity", tracker_variable("wandb")},
          {"wandb_*", ignored(kAny, kOwnTrackers)},
          {"logging_* log_* project trackio_* disable_tqdm debug skip_memory_metrics "
           "include_num_input_tokens_seen include_tokens_per_second",
           ignored(kAny, kOwnLogs)},
          {"push_to_hub", to("push_to_hub")},
          {"hub_model_id", to("hub_model_id")},
          {"hub_private_repo", to("hub_private_repo")},
          {"hub_token", refused_with_upload("the hub's client reads the token from HF_TOKEN; move it there")},
          {"hub_revision", refused_with_upload("Braid uploads to the main branch; remove this")},
          {"hub_*", ignored(kAny, "push_to_hub uploads only the final model")},
          {"save_only_model save_safetensors save_on_each_node enable_jit_checkpoint "
           "restore_callback_states_from_checkpoint",
           ignored(kSwitch, kOwnCheckpoints)},
          {"use_liger_kernel use_liger torch_compile tf32 use_cache", ignored(kSwitch, kOwnKernels)},
          {"attn_implementation torch_compile_* liger_kernel_config activation_checkpointing_kwargs "
           "gradient_checkpointing_kwargs torch_empty_cache_steps",
           ignored(kAny, kOwnKernels)},
          {"trust_remote_code low_cpu_mem_usage device_map", ignored(kAny, kOwnLoading)},
          {"dataloader_* dataset_num_proc remove_unused_columns label_names length_column_name",
           ignored(kAny, kOwnReading)},
          {"pad_to_multiple_of padding_free pad_token", ignored(kAny, kNoPadding)},
          {"per_device_eval_batch_size eval_accumulation_steps",
           ignored(kNumber, "evaluations run in micro-batches too")},
          {"do_train do_eval prediction_loss_only eval_do_concat_batches eval_use_gather_object "
           "batch_eval_metrics bf16_full_eval fp16_full_eval",
           ignored(kSwitch, "evaluations come at eval_steps and at the end, in the run's precision")},
          {"do_predict include_for_metrics", unsupported(kNotImplemented)},
          {"ddp_* local_rank", ignored(kAny, kOwnLaunch)},
      }};
}

}  // namespace braid::config::keys
