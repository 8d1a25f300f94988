#include "base/json.h"
#include "config/import/tools.h"
#include "config/words.h"

namespace braid::config::keys {
namespace {

void set_strategy(const Key& key, const std::string& name) {
  const Entry named{.name = key.entry().name,
                    .path = key.entry().path,
                    .place = key.entry().place,
                    .kind = Entry::Kind::word,
                    .word = name};
  const std::string way =
      choose(Key(key.importer(), named, named), {{"FULL_SHARD 1 true", "3"},
                                                 {"SHARD_GRAD_OP shard_grad 2 false", "2"},
                                                 {"NO_SHARD 3", "0"},
                                                 {"HYBRID_SHARD 4", "3 in nodes"},
                                                 {"HYBRID_SHARD_ZERO2 _HYBRID_SHARD_ZERO2 5", "2 in nodes"}});
  key.set("zero", way.substr(0, 1));
  if (way.size() > 1)
    key.defer(
        [](const Key& deferred) { deferred.set("shard_size", std::to_string(deferred.importer().ranks().on_node)); });
}

// FSDP offloads the gradients and the optimizer step along with the weights.
void set_offload(const Key& key, bool on) {
  for (const char* option : {"offload_params", "offload_optimizer"}) {
    if (on) {
      key.set(option, "host");
    } else {
      key.imply(option, "none");
    }
  }
}

void read_reshard(const Key& key) {
  const std::optional<Key> version = key.sibling("version");
  if (version && (version->text() == "2") != parse_bool(key.text()).has_value())
    key.refuse("must be {} in version {}", version->text() == "2" ? "true or false" : "a strategy's name",
               version->text());
  set_strategy(key, key.text());
}

// accelerate reads only the section of its distributed_type.
Action under_type(std::string_view type, Action action) {
  return [type, inner = std::move(action)](const Key& key) {
    const std::optional<Key> chosen = key.sibling("distributed_type");
    if (chosen && chosen->word() == type) {
      inner(key);
    } else {
      key.ignore("distributed_type is another");
    }
  };
}

void read_distributed_type(const Key& key) {
  const std::string type = choose(key, {{"NO", "one"},
                                        {"MULTI_GPU MULTI_XPU MULTI_NPU", "copies"},
                                        {"MULTI_CPU", "cpu"},
                                        {"FSDP", "fsdp"},
                                        {"DEEPSPEED", "deepspeed"}});
  if (type == "one") key.set("ranks", "1");
  if (type == "cpu") key.set("device", "cpu");
  if (type == "copies" || type == "cpu") key.imply("zero", "0");
  if (type == "fsdp") key.imply("zero", "3");
  const std::optional<Key> section = key.sibling("deepspeed_config");
  if (type == "deepspeed" && !(section && section->child("deepspeed_config_file")))
    key.importer().add_defaults("Accelerate", {{"zero", "2"}});
}

void read_processes(const Key& key) {
  if (key.sibling("distributed_type") && key.sibling("distributed_type")->entry().is_off())
    return key.ignore("distributed_type is NO");
  const int64_t nodes = key.sibling("num_machines") ? key.sibling("num_machines")->count() : 1;
  if (key.count() % nodes != 0)
    key.refuse("counts the processes of all machines, so num_machines, {}, must divide it", nodes);
  key.set("ranks", std::to_string(key.count() / nodes));
}

void read_mixed_precision(const Key& key) {
  // This is only a default, since the trainer's config may still turn mixed precision on.
  if (key.entry().is_off()) return key.importer().add_defaults("Accelerate", {{"precision", "fp32"}});
  key.set("precision", choose(key, {{"no", "fp32"}, {"bf16 fp8", "bf16"}, {"fp16", "fp16"}}));
  if (key.word() == "fp8") key.set("fp8_gemm", "true");
}

void read_gpu_ids(const Key& key) {
  const std::vector<std::string> ids = split_words(key.text());
  for (size_t index = 0; index < ids.size() && key.word() != "all"; ++index) {
    if (ids[index] != std::to_string(index))
      key.refuse("Braid takes the first GPUs; choose them by CUDA_VISIBLE_DEVICES");
  }
  key.ignore("Braid takes the first GPUs anyway");
}

void read_deepspeed_section(const Key& key) {
  const auto read_params = [](const Key& item) {
    const bool is_stage_3 = item.sibling("zero_stage") && item.sibling("zero_stage")->text() == "3";
    if (is_stage_3) {
      offload_device("offload_params")(item);
    } else {
      item.ignore("it is for stage 3");
    }
  };
  const Entry& kept = key.importer().keep(with_auto_blank(key.entry()));
  Key(key.importer(), kept, kept)
      .read_section(
          {"Accelerate",
           {{"deepspeed_config_file", to("deepspeed")},
            {"zero_stage", to("zero")},
            {"offload_optimizer_device", offload_device("offload_optimizer")},
            {"offload_param_device", read_params},
            {"offload_optimizer_nvme_path", offload_path("offload_optimizer_device")},
            {"offload_param_nvme_path", offload_path("offload_param_device")},
            {"gradient_accumulation_steps", to("gradient_accumulation_steps")},
            {"gradient_clipping",
             [](const Key& item) {
               if (item.word() == "none") {
                 item.ignore("it is off");
               } else {
                 item.pass_to("max_grad_norm");
               }
             }},
            {"zero3_init_flag", ignored(kSwitch, kOwnLoading)},
            {"zero3_save_16bit_model", ignored(kSwitch, kOwnCheckpoints)},
            {"deepspeed_multinode_launcher deepspeed_hostfile deepspeed_*clusion_filter", ignored(kAny, kOwnLaunch)},
            {"deepspeed_moe_layer_cls_names", ignored(kAny, kOwnTransfers)}}});
}

KeyTable accelerate_keys() {
  const KeyTable parallelism{
      "Accelerate",
      {{"parallelism_config_dp_shard_size", to("shard_size")},
       {"parallelism_config_cp_size parallelism_config_sp_size",
        [](const Key& key) {
          if (key.count() > 1) {
            key.pass_to("sequence_parallel");
          } else {
            key.ignore("it is off");
          }
        }},
       {"parallelism_config_tp_size", only("1", "Braid has no tensor parallelism; use zero 3 or pipeline_stages")},
       {"parallelism_config_*", ignored(kAny, kOwnTransfers)}}};
  return {"Accelerate",
          {
              {"compute_environment", only("LOCAL_MACHINE", "Braid starts no jobs in a cloud")},
              {"distributed_type", read_distributed_type},
              {"mixed_precision", read_mixed_precision},
              {"num_processes", read_processes},
              {"num_machines", to("nnodes")},
              {"machine_rank", to("node_rank")},
              {"main_process_ip", to("master_addr")},
              {"main_process_port", to("master_port")},
              {"use_cpu", if_on("device", "cpu")},
              {"gpu_ids", read_gpu_ids},
              {"fsdp_config", under_type("fsdp", read_fsdp_config)},
              {"deepspeed_config", under_type("deepspeed", read_deepspeed_section)},
              {"parallelism_config", section(parallelism)},
              {"megatron_lm_config fp16", unsupported(kNotImplemented)},
              {"downcast_bf16 tpu_* command_file commands", ignored(kAny, "it is for TPUs")},
              {"dynamo_config dynamo_backend ipex_config fp8_config", ignored(kAny, kOwnKernels)},
              {"same_network debug enable_cpu_affinity", ignored(kSwitch, kOwnLaunch)},
              {"main_training_function rdzv_backend mpirun_config", ignored(kAny, kOwnLaunch)},
          }};
}

// TRL also accepts the names of its built-in Accelerate configs, which only choose the sharding.
Entry open_accelerate_file(const Key& key) {
  if (!path_exists(key.text()) && key.text().find_first_of("./") == std::string::npos) {
    key.set("zero",
            choose(key, {{"single_gpu multi_gpu", "0"}, {"zero1", "1"}, {"zero2", "2"}, {"zero3 fsdp1 fsdp2", "3"}}));
    if (key.word() == "single_gpu") key.set("ranks", "1");
    return {};
  }
  Entry file = parse_document(read_file(key.text()), key.text());
  if (!Key(key.importer(), file, file).child("distributed_type"))
    throw InputError("{}: needs distributed_type", key.text());
  return file;
}

}  // namespace

void read_fsdp_words(const Key& key) {
  if (key.entry().is_off()) return key.ignore("it is off");
  key.imply("zero", "3");
  for (const std::string& text : key.texts()) {
    for (const std::string& word : split_words(lower(text))) {
      if (word == "offload" || word == "full_offload") set_offload(key, true);
      if (word != "offload" && word != "auto_wrap" && word != "fsdp2" && parse_bool(word) != true)
        set_strategy(key, word == "full_offload" ? "full_shard" : word);
    }
  }
}

void read_fsdp_config(const Key& key) {
  if (key.entry().is_off()) return key.ignore("it is off");
  const bool is_file = key.entry().kind == Entry::Kind::word && !key.text().starts_with('{');
  Entry config = is_file ? parse_document(read_file(with_home(key.text())), key.text()) : key.as_section();
  for (Entry& item : config.items) {
    if (item.name.starts_with("fsdp_")) item.name.erase(0, std::size("fsdp"));
  }
  const Entry& kept = key.importer().keep(std::move(config));
  const auto one_of = [](std::string_view values) {
    return [values](const Key& setting) {
      choose(setting, {{values, ""}});
      setting.ignore(kOwnTransfers);
    };
  };
  key.imply("zero", "3");
  Key(key.importer(), kept, kept)
      .read_section({"FSDP",
                     {{"sharding_strategy", [](const Key& item) { set_strategy(item, item.text()); }},
                      {"reshard_after_forward", read_reshard},
                      {"offload_params cpu_offload", [](const Key& item) { set_offload(item, item.on()); }},
                      {"activation_checkpointing", if_on("recompute", "true")},
                      {"activation_checkpointing_offload", if_on("offload_activations", "host")},
                      {"version", one_of("1 2")},
                      {"auto_wrap_policy", one_of("TRANSFORMER_BASED_WRAP SIZE_BASED_WRAP NO_WRAP")},
                      {"backward_prefetch backward_prefetch_policy", one_of("BACKWARD_PRE BACKWARD_POST NO_PREFETCH")},
                      {"forward_prefetch limit_all_gathers use_orig_params cpu_offload_pin_memory",
                       ignored(kSwitch, kOwnTransfers)},
                      {"min_num_params", ignored(kNumber, kOwnTransfers)},
                      {"transformer_layer_cls_to_wrap ignored_modules", ignored(kAny, kOwnTransfers)},
                      {"sync_module_states cpu_ram_efficient_loading", ignored(kSwitch, kOwnLoading)},
                      {"state_dict_type final_state_dict_type", ignored(kAny, kOwnCheckpoints)},
                      {"xla* mixed_precision_policy", unsupported(kNotImplemented)}}});
}

void read_accelerate(Importer& importer, const Entry& config) {
  Entry section{.kind = Entry::Kind::map};
  for (const std::string& name : split_words(kLaunchKeys)) {
    if (const Entry* entry = config.find(name)) section.items.push_back(*entry);
  }
  if (importer.settings().is_set("accelerate_config"))
    section.fill_from(open_accelerate_file(importer.key_of("accelerate_config")));
  importer.read(importer.keep(std::move(section)), accelerate_keys());
}

}  // namespace braid::config::keys
