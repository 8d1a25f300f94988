#include "base/arithmetic.h"
#include "base/json.h"
#include "config/import/datasets.h"
#include "config/import/tools.h"
#include "config/tasks.h"

namespace braid::config::keys {
namespace {

// Reads ms-swift's dataset syntax, OWNER/NAME:SUBSET#ROWS.
Action swift_datasets(std::string_view option) {
  return [option](const Key& key) {
    std::vector<std::string> sources;
    for (const std::string& text : key.texts()) {
      const bool is_plain = path_exists(text) || text.starts_with("hf://");
      const size_t rows = is_plain ? std::string::npos : text.find('#');
      const std::string name = text.substr(0, rows);
      const size_t subset = is_plain ? std::string::npos : name.find(':');
      DatasetName dataset{name.substr(0, subset), subset == std::string::npos ? "" : name.substr(subset + 1)};
      if (rows != std::string::npos) {
        if (option == "data" && key.items().size() == 1) {
          key.set("max_samples", text.substr(rows + 1));
        } else {
          dataset.split += fmt::format("[:{}]", text.substr(rows + 1));
        }
        key.warn(fmt::format("Braid takes the first rows of {}, where ms-swift draws or repeats them", name));
      }
      std::ranges::move(sources_of(key, dataset), std::back_inserter(sources));
    }
    key.set_list(option, sources);
  };
}

void read_tuner(const Key& key) {
  if (choose(key, {{"full", "full"}, {"lora", "lora"}}) == "full") return key.set("lora_r", "0");
  key.imply("lora_r", "8");
  key.importer().add_defaults("ms-swift", {{"lora_alpha", "32"}});
}

void read_swift_rank(const Key& key) {
  const std::optional<Key> tuner = key.sibling("tuner_type") ? key.sibling("tuner_type") : key.sibling("train_type");
  if (tuner && tuner->word() == "full") {
    key.ignore("no adapter is asked for");
  } else {
    key.pass_to("lora_r");
  }
}

// These fill the placeholders of ms-swift's self-cognition dataset, and do nothing to any other.
Action identity(std::string_view placeholder) {
  return [placeholder](const Key& key) {
    const std::optional<Key> datasets = key.sibling("dataset");
    const auto has_placeholders = [](const std::string& name) {
      return name.find("self-cognition") != std::string::npos;
    };
    if (!datasets || std::ranges::none_of(datasets->texts(), has_placeholders))
      return key.ignore("no dataset has a place for it");
    const std::vector<std::string> names = key.texts();
    if (names.empty() || names.front() != names.back()) key.refuse("give one name, which Braid uses in every language");
    key.add_to("placeholders", std::string(placeholder), names.front());
  };
}

// ms-swift's flash checkpoints: every checkpoint goes through shared memory.
void read_flash_checkpoints(const Key& key) {
  if (!key.on()) return key.set("snapshot_steps", "0");
  key.defer([](const Key& deferred) {
    if (!deferred.options().snapshot_steps)
      deferred.set("snapshot_steps", std::to_string(std::max<int64_t>(1, deferred.options().save_steps.steps)));
  });
}

}  // namespace

KeyTable flags() {
  const KeyTable own{"Braid",
                     {
                         {"dataset", swift_datasets("data")},
                         {"val_dataset", swift_datasets("eval_data")},
                         {"split_dataset_ratio", to("val_split")},
                         {"system", to("system_prompt")},
                         {"model_author", identity("{{AUTHOR}}")},
                         {"model_name", identity("{{NAME}}")},
                         {"rlhf_type", to("task", {{"dpo", "dpo"}, {"grpo", "grpo"}, {"kto", "kto"}})},
                         {"new_special_tokens", to("add_tokens")},
                         {"train_type tuner_type", read_tuner},
                         {"lora_rank", read_swift_rank},
                         {"target_modules", to("lora_target_modules")},
                         {"quant_bits", to("quantize", {{"4", "nf4"}, {"8", "int8"}})},
                         {"quant_method", only("bnb", "Braid has NF4 and int8")},
                         {"use_flash_ckpt", read_flash_checkpoints},
                         {"use_cce", ignored(kSwitch, "the head never holds all logits; cce_filter is the lossy part")},
                         {"attn_impl", ignored(kAny, kOwnKernels)},
                         {"use_hf", only("true", "Braid downloads from the Hugging Face hub only")},
                         {"elastic", ignored(kSwitch, "every run may resume on another number of ranks")},
                         {"load_from_cache_file", ignored(kSwitch, kOwnReading)},
                         {"nodes", to("nnodes")},
                         {"name tensorboard", ignored(kAny, kOwnLogs)},
                         {"wandb", ignored(kAny, kOwnTrackers)},
                         {"yes", ignored(kSwitch, "Braid asks no questions")},
                     }};
  return own.then(trl());
}

KeyTable swift() {
  return KeyTable{"ms-swift", {{"lora_r", to("lora_r")}}, true}.then(flags());
}

void fill_in_swift(Importer& importer, const Entry& /*file*/) {
  const Settings& settings = importer.settings();
  const bool is_full = settings.is_set("lora_r") && settings.options().lora_r == 0;
  // ms-swift accumulates gradients until a step has 16 rows.
  const int64_t rows_per_micro_step =
      settings.options().per_device_train_batch_size.value_or(1) * importer.ranks().ranks;
  if (settings.options().task == "grpo") {
    importer.add_defaults("ms-swift", {{"gradient_accumulation_steps", "1"},
                                       {"beta", "0.04"},
                                       {"loss_type", "grpo"},
                                       {"temperature", "0.9"},
                                       {"max_completion_length", "512"}});
  } else {
    importer.add_defaults("ms-swift", {{"drop_long_rows", "true"}});
  }
  importer.add_defaults("ms-swift", {{"output_dir", "output"},
                                     {"per_device_train_batch_size", "1"},
                                     {"gradient_accumulation_steps", std::to_string(ceil_div(16, rows_per_micro_step))},
                                     {"learning_rate", is_full ? "1e-5" : "1e-4"},
                                     {"lr_scheduler_type", "cosine"},
                                     {"weight_decay", "0.1"},
                                     {"adam_beta2", "0.95"},
                                     {"recompute", "true"},
                                     {"lora_r", "8"},
                                     {"lora_alpha", "32"}});
  if (task_of(settings.options()).applies_dropout) importer.add_defaults("ms-swift", {{"lora_dropout", "0.05"}});
}

}  // namespace braid::config::keys
