#include <fmt/ranges.h>

#include "base/json.h"
#include "config/import/tools.h"
#include "config/tasks.h"
#include "config/words.h"

namespace braid::config::keys {
namespace {

constexpr std::string_view kTool = "DeepSpeed";

Action precision_section(const std::string& type) {
  const auto read_enabled = [type](const Key& key) {
    if (key.on()) return key.set("precision", type);
    rule_out_precision(key, type);
  };
  constexpr std::string_view kScaling = "Braid finds its own loss scale, and repeats a step that overflows";
  return section(
      {kTool,
       {{"enabled", read_enabled},
        {"loss_scale initial_scale_power loss_scale_window hysteresis min_loss_scale", ignored(kNumber, kScaling)},
        {"consecutive_hysteresis auto_cast check_grad_overflow immediate_grad_update", ignored(kSwitch, kScaling)},
        {"bf16_optimizer_states", if_on("optimizer_state_dtype", "bf16")},
        {"*_master_weights_and_grads", unsupported("Braid's master weights are fp32")}}});
}

// DeepSpeed ignores a key that does not apply to its ZeRO stage.
Action from_stage(int least, Action action) {
  return [least, inner = std::move(action)](const Key& key) {
    const int64_t stage = key.options().zero.value_or(0);
    if (stage >= least) {
      inner(key);
    } else {
      key.ignore(least == 3 ? "it is for stage 3" : "stage 0 has no use for it");
    }
  };
}

Action offload_section(std::string_view option) {
  return section(
      {kTool,
       {{"device", offload_device(option)},
        {"nvme_path", offload_path("device")},
        {"buffer_count buffer_size max_in_cpu ratio cpuadam_cores_perc", ignored(kNumber, kOwnTransfers)},
        {"pin_memory pipeline_read pipeline_write fast_init super_offload", ignored(kSwitch, kOwnTransfers)}}});
}

void read_quantized_frozen_weights(const Key& key) {
  if (!key.on()) return key.ignore("it is off");
  key.defer([](const Key& deferred) {
    if (deferred.options().lora_r > 0) {
      deferred.set("quantize", "int8");
    } else {
      deferred.ignore("no weights are frozen");
    }
  });
}

void read_zero(const Key& section) {
  // The stage is read first, since the other keys depend on it.
  if (const auto stage = section.child("stage")) section.importer().collect_errors([&] { stage->pass_to("zero"); });
  section.read_section(
      {kTool,
       {
           {"stage", read_elsewhere},
           {"offload_optimizer", from_stage(1, offload_section("offload_optimizer"))},
           {"offload_param", from_stage(3, offload_section("offload_params"))},
           {"cpu_offload", from_stage(1, if_on("offload_optimizer", "host"))},
           {"cpu_offload_param cpu_offload_params", from_stage(3, if_on("offload_params", "host"))},
           {"zero_hpz_partition_size", from_stage(3, to("zero_hpz_partition_size"))},
           {"zero_quantized_weights", from_stage(3, to("zero_quantized_weights"))},
           {"zero_quantized_gradients", from_stage(3, to("zero_quantized_gradients"))},
           {"zero_quantized_nontrainable_weights", from_stage(3, read_quantized_frozen_weights)},
           {"zeropp_loco_param",
            [](const Key& key) { key.warn("quantised gradients always get error feedback, with no decay or reset"); }},
           {"mics_shard_size",
            [](const Key& key) {
              if (parse_number(key.text()) == -1) {
                key.ignore("it is off");
              } else {
                key.pass_to("shard_size");
              }
            }},
           {"zenflow reflow", unsupported(kNotImplemented)},
           {"reduce_bucket_size allgather_bucket_size sub_group_size *prefetch_bucket_size *_persistence_threshold "
            "*max_live_parameters *max_reuse_distance *module_granularity_threshold",
            ignored(kNumber, kOwnTransfers)},
           {"overlap_comm contiguous_gradients reduce_scatter allgather_partitions use_multi_rank_bucket_allreduce "
            "round_robin_gradients memory_efficient_linear ignore_unused_parameters legacy_stage1 "
            "override_module_apply "
            "cpu_offload_use_pin_memory mics_hierarchical_params_gather *use_all_reduce_for_fetch_params "
            "*allgather_sequential "
            "log_trace_cache_warnings",
            ignored(kSwitch, kOwnTransfers)},
           {"leaf_module", ignored(kAny, kOwnTransfers)},
           {"*gather_16bit_weights_on_model_save stage3_gather_fp16_weights_on_model_save elastic_checkpoint "
            "load_from_fp32_weights",
            ignored(kSwitch, kOwnCheckpoints)},
       }});
}

// The trainer's value applies only where the section says "auto". If `param` is missing, DeepSpeed's `fallback`
// applies.
void if_missing(const Key& section, std::string_view param, std::string_view option, const std::string& fallback) {
  const Entry* params = section.entry().find("params");
  if (params == nullptr || params->find(param) == nullptr) section.imply(option, fallback);
}

void read_betas(const Key& key) {
  if (key.items().size() != 2) key.refuse("must be two numbers");
  for (const int index : {0, 1}) {
    if (const Key beta = key.items()[index]; !beta.entry().is_blank())
      key.importer().collect_errors([&] { beta.pass_to(index == 0 ? "adam_beta1" : "adam_beta2"); });
  }
}

void read_adam_mode(const Key& key) {
  if (key.on()) return key.ignore("Braid always does so");
  key.defer([](const Key& deferred) {
    if (deferred.options().weight_decay > 0) deferred.refuse("Braid decays weights as AdamW does");
  });
}

void read_deepspeed_optimizer(const Key& key) {
  if (!key.child("type")) key.refuse("needs a type");
  const KeyTable params{kTool,
                        {{"lr", to("learning_rate")},
                         {"betas", read_betas},
                         {"eps", to("adam_epsilon")},
                         {"weight_decay", to("weight_decay")},
                         {"adam_w_mode", read_adam_mode},
                         {"bias_correction", only("true", "Braid corrects the moments' bias")},
                         {"amsgrad", unsupported(kNotImplemented)},
                         {"torch_adam fused fp32_optimizer_states", ignored(kSwitch, kOwnKernels)}}};
  const auto read_type = [](const Key& type) {
    choose(type, {{"Adam AdamW FusedAdam", ""}});
    type.set("decay_norms_and_biases", "true");
  };
  key.read_section({kTool, {{"type", read_type}, {"params", section(params)}}});
  const std::optional<Key> by_torch = key.child("params") ? key.child("params")->child("torch_adam") : std::nullopt;
  if_missing(key, "weight_decay", "weight_decay", by_torch && by_torch->on() ? "0.01" : "0");
  if_missing(key, "lr", "learning_rate", "0.001");
}

void read_scheduler_type(const Key& key) {
  const std::string type = choose(key, {{"WarmupLR", "deepspeed_warmup"},
                                        {"WarmupDecayLR", "deepspeed_warmup_decay"},
                                        {"WarmupCosineLR", "deepspeed_warmup_cosine"}});
  // A trainer's learning rate schedule of the same shape is not a conflict.
  const std::string& asked = key.options().lr_scheduler_type;
  const char* shape = type.ends_with("cosine") ? "cosine" : "constant";
  const bool same_shape = type.ends_with("decay") ? asked == "linear" : asked.starts_with(shape);
  if (same_shape) key.importer().unset("lr_scheduler_type");
  key.set("lr_scheduler_type", type);
}

void read_deepspeed_scheduler(const Key& key) {
  if (!key.child("type")) key.refuse("needs a type");
  const auto add_number = [](const Key& param) {
    param.add_to("lr_scheduler_kwargs", param.entry().name, param.number());
  };
  const KeyTable params{
      kTool,
      {{"warmup_max_lr", to("learning_rate")},
       {"warmup_num_steps",
        [](const Key& param) { param.set("warmup_steps", std::to_string(std::llround(param.number()))); }},
       {"warmup_type", [](const Key& param) { param.add_to("lr_scheduler_kwargs", "warmup_type", param.word()); }},
       {"warmup_min_lr warmup_min_ratio cos_min_ratio total_num_steps", add_number},
       {"last_batch_iteration", only("-1", "Braid's schedules begin with the run")}}};
  key.read_section({kTool, {{"type", read_scheduler_type}, {"params", section(params)}}});
  if_missing(key, "warmup_num_steps", "warmup_steps", "1000");
}

// Reconciles the global batch size, the micro-batch size and the gradient accumulation steps. Any two give the third.
void resolve_batch_size(const Key& file) {
  Importer& importer = file.importer();
  const Options& options = file.options();
  const std::optional<Key> total_key = file.child("train_batch_size");
  const std::optional<Key> part_key = file.child("train_micro_batch_size_per_gpu")
                                          ? file.child("train_micro_batch_size_per_gpu")
                                          : file.child("gradient_accumulation_steps");
  // With packing or GRPO, the batch size counts packed sequences or completions, as the per-device sizes do.
  const bool counts_rows = !options.packing && !task_of(options).generates;
  if (total_key && counts_rows) total_key->set("global_batch_size", std::to_string(total_key->count()));
  if (!total_key && !(part_key && counts_rows && options.global_batch_size)) return;

  const int64_t total = total_key ? total_key->count() : *options.global_batch_size;
  const auto micro = options.per_device_train_batch_size;
  const auto steps = options.gradient_accumulation_steps;
  if (counts_rows && !micro && !steps) return;
  const int64_t ranks = std::max<int64_t>(
      1, importer.ranks().ranks / options.pipeline_stages.value_or(1) / options.sequence_parallel.value_or(1));
  const int64_t product = micro.value_or(1) * steps.value_or(1);
  if (product > total || total % (product * ranks) != 0 || (micro && steps && product * ranks != total)) {
    const Key& blamed = total_key ? *total_key : *part_key;
    blamed.refuse("a batch of {} is not {} a device x {} accumulation steps x {} ranks", total,
                  micro ? std::to_string(*micro) : "any number", steps ? std::to_string(*steps) : "any", ranks);
  }
  if (counts_rows) {
    for (const char* part : {"per_device_train_batch_size", "gradient_accumulation_steps"}) importer.unset(part);
  } else {
    const int64_t each = micro.value_or(total / ranks / steps.value_or(1));
    total_key->set("per_device_train_batch_size", std::to_string(each));
    total_key->set("gradient_accumulation_steps", std::to_string(total / ranks / each));
  }
}

bool enables_anything(const Entry& entry) {
  return (entry.name == "enabled" && !entry.is_off()) || std::ranges::any_of(entry.items, enables_anything);
}

Action if_enabled(Action action) {
  return [inner = std::move(action)](const Key& key) {
    if (enables_anything(key.entry())) {
      inner(key);
    } else {
      key.ignore("it is off");
    }
  };
}

void read_elasticity(const Key& key) {
  key.defer([](const Key& deferred) {
    const Options& options = deferred.options();
    if (!options.global_batch_size && !options.per_device_train_batch_size)
      deferred.refuse(
          "Braid does not search for a batch size; set global_batch_size, which holds on any number of ranks");
    deferred.ignore("the batch size that is set holds on any number of ranks");
  });
}

KeyTable deepspeed_keys() {
  const Choices types{{"fp32 float32", "fp32"}, {"bf16 bfloat16", "bf16"}};
  return {kTool,
          {
              {"zero_optimization", read_zero},
              {"bf16 bfloat16", precision_section("bf16")},
              {"fp16", precision_section("fp16")},
              {"amp", if_enabled([](const Key& key) { key.set("precision", "fp16"); })},
              {"data_types", section({kTool, {{"grad_accum_dtype", to("grad_accum_dtype", types)}}})},
              {"communication_data_type",
               [](const Key& key) {
                 if (choose(key, {{"fp32", "fp32"}, {"bf16 bfp16 fp16", ""}}) != key.options().grad_accum_dtype)
                   key.warn("Braid sends gradients in grad_accum_dtype");
               }},
              {"optimizer", read_deepspeed_optimizer},
              {"scheduler", read_deepspeed_scheduler},
              {"gradient_clipping", to("max_grad_norm")},
              {"train_batch_size", read_elsewhere},
              {"train_micro_batch_size_per_gpu", to("per_device_train_batch_size")},
              {"gradient_accumulation_steps", to("gradient_accumulation_steps")},
              {"sequence_parallel_size", to("sequence_parallel")},
              {"elasticity", if_enabled(read_elasticity)},
              {"compression_training curriculum_learning data_efficiency progressive_layer_drop quantize_training "
               "autotuning hybrid_engine torch_autocast",
               if_enabled(unsupported(kNotImplemented))},
              {"tensor_parallel pipeline sparse_attention weight_quantization", unsupported(kNotImplemented)},
              {"activation_checkpointing",
               ignored(kAny, "it does not turn that on for transformers' models; recompute does")},
              {"aio",
               section({kTool,
                        {{"block_size queue_depth thread_count intra_op_parallelism", ignored(kNumber, kOwnTransfers)},
                         {"single_submit overlap_events use_gds", ignored(kSwitch, kOwnTransfers)}}})},
              {"prescale_gradients sparse_gradients disable_allgather zero_allow_untested_optimizer "
               "zero_force_ds_cpu_optimizer",
               ignored(kSwitch, kOwnTransfers)},
              {"gradient_predivide_factor", ignored(kNumber, kOwnTransfers)},
              {"compile", ignored(kAny, kOwnKernels)},
              {"checkpoint nebula", ignored(kAny, kOwnCheckpoints)},
              {"steps_per_print", ignored(kNumber, kOwnLogs)},
              {"wall_clock_breakdown memory_breakdown dump_state", ignored(kSwitch, kOwnLogs)},
              {"tensorboard wandb comet csv_monitor flops_profiler comms_logger timers", ignored(kAny, kOwnLogs)},
          }};
}

// Applies a preset such as zero3_offload. Returns false if the value is not a preset.
bool read_preset(const Key& key) {
  const std::string name = with_underscores(key.word());
  const bool plus_plus = name == "zero++" || name == "zero_pp";
  const bool offloads = name == "zero2_offload" || name == "zero3_offload";
  if (!plus_plus && !offloads && std::ranges::count(split_words("zero0 zero1 zero2 zero3"), name) == 0) return false;
  key.set("zero", plus_plus ? "3" : name.substr(4, 1));
  if (offloads) key.imply("offload_optimizer", "host");
  if (name == "zero3_offload") key.imply("offload_params", "host");
  if (!plus_plus) return true;
  for (const char* option : {"zero_quantized_weights", "zero_quantized_gradients"}) key.imply(option, "true");
  key.imply("zero_hpz_partition_size", std::to_string(key.importer().ranks().on_node));
  return true;
}

Entry open_deepspeed_file(const Key& key) {
  const std::string path = with_home(key.text());
  if (!path_exists(path))
    key.refuse("{} is neither a file nor one of zero0 to zero3, zero2_offload, zero3_offload and zero++", path);
  const std::string text = read_file(path);
  // The JSON parse is as strict as transformers', and the YAML parse gives the line numbers.
  if (!parse_json(text, path).is_object()) throw InputError("{}: must hold a JSON object", path);
  return parse_document(text, path);
}

}  // namespace

Entry with_auto_blank(Entry entry) {
  if (entry.kind == Entry::Kind::word && lower(entry.word) == "auto") entry.kind = Entry::Kind::blank;
  for (Entry& item : entry.items) item = with_auto_blank(std::move(item));
  return entry;
}

Action offload_device(std::string_view option) {
  return to(option, {{"none", "none"}, {"cpu", "host"}, {"nvme", "disk"}});
}

Action offload_path(std::string_view device) {
  return [device](const Key& key) {
    const bool is_used = key.sibling(device) && key.sibling(device)->word() == "nvme";
    if (is_used) {
      key.pass_to("offload_dir");
    } else {
      key.ignore("the device is not nvme");
    }
  };
}

void read_deepspeed(const Key& key) {
  Importer& importer = key.importer();
  importer.demand_agreement();
  const bool is_inline = key.entry().kind == Entry::Kind::map;
  if (!is_inline && !path_exists(key.text()) && read_preset(key)) return;
  const Entry& top = importer.keep(with_auto_blank(is_inline ? key.entry() : open_deepspeed_file(key)));
  const Key file(importer, top, top);
  file.read_section(deepspeed_keys());
  importer.collect_errors([&] { resolve_batch_size(file); });

  const auto leaves_open = [&](const char* name) {
    const Entry* enabled = top.find(name) != nullptr ? top.find(name)->find("enabled") : nullptr;
    return enabled != nullptr && enabled->is_blank();
  };
  if (!leaves_open("bf16") && !leaves_open("fp16")) importer.add_defaults(kTool, {{"precision", "fp32"}});
  const Entry* zero = top.find("zero_optimization");
  if (zero == nullptr || zero->find("stage") == nullptr) importer.add_defaults(kTool, {{"zero", "0"}});
}

}  // namespace braid::config::keys
