#include "config/exporters.h"

#include <fmt/ranges.h>

#include "base/json.h"
#include "base/log.h"

namespace braid::config {
namespace {

bool offloads(const std::string& tier) {
  return tier == "host" || tier == "disk";
}

bool has_zero_plus_plus(const Options& options) {
  return options.zero_hpz_partition_size > 1 || options.zero_quantized_weights || options.zero_quantized_gradients;
}

bool uses_disk(const Options& options) {
  return options.offload_optimizer == "disk" || options.offload_params == "disk";
}

// FSDP has no ZeRO-1, and offloads everything or nothing, to the CPU only. Other layouts make Accelerate use DeepSpeed.
bool suits_fsdp(const Options& options) {
  return options.zero != 1 && !uses_disk(options) &&
         offloads(options.offload_optimizer) == offloads(options.offload_params);
}

// Returns why the target format cannot express this option's value, or an empty string if it can.
std::string_view why_inexpressible(std::string_view name, const Options& options, RankCount count) {
  const bool by_accelerate = options.to == "accelerate";
  const bool by_fsdp = by_accelerate && suits_fsdp(options);
  const int64_t zero = options.zero.value_or(3);
  if (name == "zero") return "";
  if (name == "offload_optimizer" || name == "offload_params") {
    if (by_accelerate && count.ranks == 1) return "one process gets no FSDP or DeepSpeed; use --to deepspeed";
    if (by_fsdp) return zero == 0 ? "FSDP offloads only what it shards" : "";
    if (uses_disk(options) && options.offload_dir.empty() && options.output_dir.empty()) return "it needs offload_dir";
    if (name == "offload_params" || options.offload_optimizer == "disk") return zero < 3 ? "that needs zero 3" : "";
    return zero == 0 ? "that needs zero 1 or more" : "";
  }
  if (name == "offload_dir") return uses_disk(options) ? "" : "nothing is offloaded to disk";
  if (name == "shard_size") {
    const bool is_hybrid = by_fsdp && options.shard_size == count.on_node;
    return is_hybrid || options.shard_size == count.ranks ? ""
                                                          : "only FSDP shards over fewer ranks, and then over a node's";
  }
  if (name.starts_with("zero_")) {
    if (by_accelerate) return "use --to deepspeed";
    return zero < 3 ? "ZeRO++ needs zero 3" : "";
  }
  if (name == "grad_accum_dtype" && !by_accelerate)
    return options.precision.starts_with("fp") ? "it needs precision bf16" : "";
  if (name == "recompute")
    return by_fsdp && zero > 0 && count.ranks > 1 ? "" : "that is the trainer's gradient_checkpointing";
  return name == "quantize" ? "that is the trainer's load_in_4bit or load_in_8bit"
                            : "it has nothing that does the same";
}

bool is_active(const Option& option, const Json& value) {
  const bool is_count = option.name != "recompute_blocks" && option.name != "shard_size" &&
                        option.name != "micro_batch_tokens" && value.is_number_integer();
  return !value.is_null() && value != false && value != "none" && value != "auto" && value != "fp32" &&
         !(is_count && value == 1);
}

Json offload_fields(const Options& options, const std::string& tier) {
  if (tier == "none") return {{"device", "none"}};
  if (tier == "host") return {{"device", "cpu"}, {"pin_memory", true}};
  return {{"device", "nvme"},
          {"nvme_path", options.offload_dir.empty() ? options.output_dir : options.offload_dir},
          {"pin_memory", true}};
}

Json zero_section(const Options& options) {
  Json zero{{"stage", *options.zero}};
  if (options.zero > 0) {
    zero.update({{"overlap_comm", true}, {"contiguous_gradients", true}, {"reduce_bucket_size", "auto"}});
    if (options.offload_optimizer != "auto")
      zero["offload_optimizer"] = offload_fields(options, options.offload_optimizer);
  }
  if (options.zero < 3) return zero;
  if (options.offload_params != "auto") zero["offload_param"] = offload_fields(options, options.offload_params);
  zero.update({{"stage3_prefetch_bucket_size", "auto"},
               {"stage3_param_persistence_threshold", "auto"},
               {"stage3_gather_16bit_weights_on_model_save", true}});
  if (!has_zero_plus_plus(options)) return zero;
  if (options.zero_hpz_partition_size) zero["zero_hpz_partition_size"] = *options.zero_hpz_partition_size;
  zero.update({{"zero_quantized_weights", options.zero_quantized_weights},
               {"zero_quantized_gradients", options.zero_quantized_gradients}});
  return zero;
}

const char* deepspeed_scheduler_class(const std::string& type) {
  if (type.ends_with("cosine")) return "WarmupCosineLR";
  return type.ends_with("decay") ? "WarmupDecayLR" : "WarmupLR";
}

// DeepSpeed's own learning rate schedulers can only be selected in its JSON config.
Json scheduler_section(const Options& options) {
  const std::string& type = options.lr_scheduler_type;
  Json params{{"warmup_num_steps", "auto"}};
  if (!type.ends_with("cosine")) params["warmup_max_lr"] = "auto";
  if (!type.ends_with("warmup")) params["total_num_steps"] = "auto";
  if (!options.lr_scheduler_kwargs.text.empty()) params.update(Json::parse(options.lr_scheduler_kwargs.text));
  return {{"type", deepspeed_scheduler_class(type)}, {"params", params}};
}

Json fsdp_section(const Options& options, RankCount count, std::string_view block_class) {
  Json fsdp{{"fsdp_version", 2}, {"fsdp_reshard_after_forward", options.zero == 3}};
  if (options.shard_size.value_or(count.ranks) < count.ranks) {
    const char* strategy = options.zero == 3 ? "HYBRID_SHARD" : "HYBRID_SHARD_ZERO2";
    fsdp = {{"fsdp_version", 1},
            {"fsdp_sharding_strategy", strategy},
            {"fsdp_reshard_after_forward", strategy},
            {"fsdp_backward_prefetch", "BACKWARD_PRE"},
            {"fsdp_use_orig_params", true},
            {"fsdp_sync_module_states", true}};
  }
  fsdp["fsdp_auto_wrap_policy"] = "TRANSFORMER_BASED_WRAP";
  if (!block_class.empty()) fsdp["fsdp_transformer_layer_cls_to_wrap"] = block_class;
  if (options.offload_params != "auto") fsdp["fsdp_offload_params"] = offloads(options.offload_params);
  fsdp.update({{"fsdp_activation_checkpointing", options.recompute == true},
               {"fsdp_cpu_ram_efficient_loading", true},
               {"fsdp_state_dict_type", "FULL_STATE_DICT"}});
  return fsdp;
}

Json deepspeed_section(const Options& options) {
  Json section{{"zero_stage", *options.zero}, {"zero3_init_flag", options.zero == 3}};
  if (options.zero == 3) section["zero3_save_16bit_model"] = true;
  for (const auto& [name, tier] :
       {std::pair{"optimizer", options.offload_optimizer}, {"param", options.offload_params}}) {
    if (tier == "auto") continue;
    const Json fields = offload_fields(options, tier);
    section[fmt::format("offload_{}_device", name)] = fields["device"];
    if (tier == "disk") section[fmt::format("offload_{}_nvme_path", name)] = fields["nvme_path"];
  }
  return section;
}

// Strings are quoted, since YAML would read NO as false.
std::string json_to_yaml(const Json& map, const std::string& indent = "") {
  std::string text;
  for (const auto& [key, value] : map.items())
    text +=
        indent + key + (value.is_object() ? ":\n" + json_to_yaml(value, indent + "  ") : ": " + to_line(value) + "\n");
  return text;
}

}  // namespace

Options expressible_options(const Settings& settings, RankCount count) {
  Settings kept = settings;
  std::vector<const Option*> options{&find_option("moe_capacity_factor", kTrain, "")};
  for (const char* area : {"Layout", "Lossy", "Lossy exchange"}) {
    for (const Option& option : area_named(area).options) options.push_back(&option);
  }
  std::vector<std::string> problems;
  for (const Option* option : options) {
    const Json value = option_value(settings.options(), *option);
    const std::string_view reason =
        is_active(*option, value) ? why_inexpressible(option->name, settings.options(), count) : "";
    if (reason.empty()) continue;
    const std::string& source = settings.sources().find(option->name)->second;
    const std::string problem = fmt::format("{}: a file for {} cannot express {} {}: {}", source, settings.options().to,
                                            option->name, excerpt(value), reason);
    if (source.starts_with("recipe ") || source.ends_with("'s default")) {
      log::warn("{}", problem);
      kept.unset(*option);
    } else {
      problems.push_back(problem);
    }
  }
  if (!problems.empty()) throw InputError("{}", fmt::join(problems, "\n       "));
  Options layout = kept.options();
  if (!layout.zero && (has_zero_plus_plus(layout) || offloads(layout.offload_params) || uses_disk(layout) ||
                       layout.shard_size > 1 || (layout.to == "accelerate" && layout.recompute == true)))
    layout.zero = 3;
  return layout;
}

std::string to_deepspeed(const Options& options) {
  const auto enabled = [&](const char* type) {
    return Json{{"enabled", options.precision == "auto" ? Json("auto") : Json(options.precision == type)}};
  };
  Json file{{"train_batch_size", "auto"},
            {"train_micro_batch_size_per_gpu", "auto"},
            {"gradient_accumulation_steps", "auto"},
            {"gradient_clipping", "auto"},
            {"bf16", enabled("bf16")},
            {"fp16", enabled("fp16")},
            {"zero_optimization", zero_section(options)}};
  if (options.grad_accum_dtype != "fp32") file["data_types"] = {{"grad_accum_dtype", options.grad_accum_dtype}};
  if (options.decay_norms_and_biases) {
    file["optimizer"] = {{"type", "AdamW"},
                         {"params", {{"lr", "auto"}, {"betas", "auto"}, {"eps", "auto"}, {"weight_decay", "auto"}}}};
  }
  if (options.lr_scheduler_type.starts_with("deepspeed")) file["scheduler"] = scheduler_section(options);
  return file.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string to_accelerate(const Options& options, RankCount count, std::string_view block_class) {
  const bool on_cpu = options.device == "cpu";
  const bool shards = count.ranks > 1 && options.zero > 0;
  const char* distributed_type = "NO";
  if (shards) {
    distributed_type = suits_fsdp(options) ? "FSDP" : "DEEPSPEED";
  } else if (count.ranks != 1) {
    distributed_type = on_cpu ? "MULTI_CPU" : "MULTI_GPU";
  }
  Json file{{"compute_environment", "LOCAL_MACHINE"},
            {"distributed_type", distributed_type},
            {"mixed_precision", options.precision == "fp32" ? "no" : options.precision},
            {"num_processes", count.ranks},
            {"num_machines", count.ranks / count.on_node},
            {"machine_rank", options.node_rank.value_or(0)},
            {"use_cpu", on_cpu}};
  if (!options.master_addr.empty()) file["main_process_ip"] = options.master_addr;
  if (options.master_port) file["main_process_port"] = *options.master_port;
  if (shards && suits_fsdp(options)) file["fsdp_config"] = fsdp_section(options, count, block_class);
  if (shards && !suits_fsdp(options)) file["deepspeed_config"] = deepspeed_section(options);
  return json_to_yaml(file);
}

}  // namespace braid::config
