#include "base/json.h"
#include "config/import/datasets.h"
#include "config/import/tools.h"
#include "config/words.h"

namespace braid::config::keys {
namespace {

void read_soup_task(const Key& key) {
  key.set("task", choose(key, {{"sft pretrain", "sft"}, {"dpo ipo", "dpo"}, {"grpo", "grpo"}, {"kto", "kto"}}));
  if (key.word() == "ipo") key.set("loss_type", "ipo");
}

// Soup has every task's keys in one section.
Action under_task(std::string_view task, std::string_view loss, Action action) {
  return [=, inner = std::move(action)](const Key& key) {
    const bool applies =
        key.options().task == task && (task != "dpo" || (key.options().loss_type == "ipo") == (loss == "ipo"));
    if (applies) {
      inner(key);
    } else {
      key.ignore("it is for another task");
    }
  };
}

void read_output(const Key& key) {
  const auto text_of = [&](const char* name) { return key.sibling(name) ? key.sibling(name)->text() : ""; };
  const Path folder = text_of("output").empty() ? "output" : text_of("output");
  key.set("output_dir", text_of("experiment_name").empty() ? folder : folder / text_of("experiment_name"));
}

void read_train(const Key& key) {
  std::vector<std::string> sources;
  for (const std::string& path : key.texts()) std::ranges::move(sources_of(key, {path}), std::back_inserter(sources));
  if (!sources.empty()) key.set_list("data", sources);
}

void read_soup_format(const Key& key) {
  const std::string shape = choose(key, {{"alpaca", "instruction"},
                                         {"sharegpt", "conversations"},
                                         {"chatml tool-calling", "messages"},
                                         {"plaintext", "text"},
                                         {"auto dpo kto pre_tokenized", ""}});
  if (shape.empty()) {
    key.ignore("Braid tells each row's shape by its fields");
  } else {
    key.set("row_shapes", shape);
  }
}

void read_soup_length(const Key& key) {
  key.pass_to("max_length");
  if (key.options().task == "grpo") key.imply("max_completion_length", key.text());
}

void read_soup_rewards(const Key& key) {
  std::vector<std::string> rewards;
  for (const std::string& name : split_words(key.text())) {
    if (name != "accuracy" && !name.ends_with(".py"))
      key.refuse("Braid has no {}; write it as reward_fn in a .py file, and name that", name);
    rewards.push_back(name == "accuracy" ? "numeric" : name + ":reward_fn");
  }
  key.set_list("reward", rewards);
}

void read_soup_targets(const Key& key) {
  if (key.texts() != std::vector<std::string>{"auto"}) key.pass_to("lora_target_modules");
}

void read_stages(const Key& key) {
  const bool is_pipeline = key.sibling("parallelism") && key.sibling("parallelism")->word() == "pipeline";
  if (is_pipeline) {
    key.pass_to("pipeline_stages");
  } else {
    ignored(kNumber, "parallelism is data")(key);
  }
}

void read_parallelism(const Key& key) {
  if (choose(key, {{"data", "data"}, {"pipeline", "pipeline"}}) == "data") return key.set("pipeline_stages", "1");
  key.defer([](const Key& deferred) {
    if (deferred.options().pipeline_stages.value_or(1) == 1)
      deferred.refuse("pipeline needs pipeline_stages of 2 or more");
  });
}

// Soup accepts the MoE auxiliary loss coefficient for every model, and Braid only for a model with experts.
void read_aux_loss_coef(const Key& key) {
  const bool has_experts = key.sibling_is_on("moe_lora");
  if (has_experts || key.number() != 0.01) return key.pass_to("router_aux_loss_coef");
  key.warn("without moe_lora, a model with experts gets the coefficient of its own config");
}

KeyTable soup_data() {
  return {
      "Soup",
      {
          {"train", read_train},
          {"format", read_soup_format},
          {"val_split", to("val_split")},
          {"max_length", read_soup_length},
          {"chat_template", read_template_name},
          {"train_on_responses_only", [](const Key& key) { key.imply("train_on", key.on() ? "assistant" : "all"); }},
          {"train_on_prompt", if_on("train_on", "all")},
          {"train_on_messages_with_train_field", if_on("train_on", "assistant")},
          {"mask_history", if_on("train_on", "last")},
          {"interleave", only("concat", "Braid mixes sources by data_weights")},
          {"streaming buffer_size remove_unused_columns skip_prepare_dataset", ignored(kAny, kOwnReading)},
          {"image_* audio_dir video_* replay tokenized_path shards split_thinking add_new_tokens new_special_tokens "
           "resize_vocab extend_conversation prompt_strategy eval_on_each_dataset",
           unsupported(kNotImplemented)},
      }};
}

KeyTable soup_lora() {
  return {"Soup",
          {
              {"r", to("lora_r")},
              {"alpha", to("lora_alpha")},
              {"dropout", to("lora_dropout")},
              {"target_modules", read_soup_targets},
              {"use_dora", to("use_dora")},
              {"use_rslora", to("use_rslora")},
              {"init_strategy", only("random", "Braid starts adapters as PEFT does by default")},
              {"use_vera use_olora rank_pattern alpha_pattern target_parameters", unsupported(kNotImplemented)},
          }};
}

KeyTable soup_training() {
  const KeyTable own{
      "Soup",
      {
          {"epochs", to("num_train_epochs")},
          {"lr", to("learning_rate")},
          {"batch_size",
           [](const Key& key) {
             if (key.word() != "auto") return key.pass_to("per_device_train_batch_size");
             key.warn("auto is 8 here, so that the result does not depend on the memory");
           }},
          {"scheduler", to("lr_scheduler_type")},
          {"optimizer", read_optimizer},
          {"quantization", to("quantize", {{"4bit", "nf4"}, {"8bit", "int8"}, {"none", "none"}})},
          {"lora", section(soup_lora())},
          {"moe_lora",
           [](const Key& key) {
             if (!key.on()) return key.ignore("it is off");
             key.imply("lora_target_modules", "all-linear");
             key.imply("lora_dropout", "0");
           }},
          {"moe_aux_loss_coeff", read_aux_loss_coef},
          {"multipack", if_on("packing", "true")},
          {"use_fsdp2_compile",
           [](const Key& key) {
             if (!key.on()) return key.ignore("it is off");
             key.set("zero", "3");
             key.set("kernels", "auto");
           }},
          {"parallelism", read_parallelism},
          {"pipeline_stages", read_stages},

          {"dpo_beta", under_task("dpo", "sigmoid", to("beta"))},
          {"ipo_tau", under_task("dpo", "ipo", to("beta"))},
          {"grpo_beta", under_task("grpo", "", to("beta"))},
          {"num_generations", under_task("grpo", "", to("num_generations"))},
          {"reward_fn", under_task("grpo", "", read_soup_rewards)},
          {"grpo_variant",
           under_task("grpo", "", to("loss_type", {{"standard dapo", "dapo"}, {"dr_grpo", "dr_grpo"}}))},
          {"kto_beta", under_task("kto", "", to("beta"))},
          {"orpo_beta simpo_gamma cpo_alpha bco_beta ppo_*", ignored(kAny, "it is for another task")},

          {"neftune_alpha rope_scaling_type loraplus_lr_ratio use_galore use_lorafa use_longlora use_mod lisa_enabled "
           "relora_steps freeze_layers freeze_ratio unfrozen_parameters lr_groups curriculum quantization_aware "
           "warmup_auto loss_spike_recovery forgetting_detection train_router_only reward_model",
           unsupported(kNotImplemented)},
          {"use_flash_attn use_cut_ce fast_lora packing_cross_doc_attn_mask", ignored(kSwitch, kOwnKernels)},
          {"stream_* auto_batch_size_strategy", ignored(kAny, "the planner offloads what does not fit")},
      },
      true};
  return own.then(trainer());
}

}  // namespace

KeyTable soup() {
  return {"Soup",
          {
              {"base", to("model")},
              {"task", read_soup_task},
              {"output experiment_name", read_output},
              {"data", section(soup_data())},
              {"training", section(soup_training())},
              {"modality", only("text", "Braid trains on text")},
              {"backend", ignored(kAny, kOwnKernels)},
              {"eval advise", unsupported("Braid runs no benchmarks after training; see braid eval")},
          }};
}

void fill_in_soup(Importer& importer, const Entry& /*file*/) {
  const Settings& settings = importer.settings();
  importer.add_defaults("Soup", {{"output_dir", "output"},
                                 {"val_split", "0.1"},
                                 {"gradient_accumulation_steps", "4"},
                                 {"learning_rate", "2e-5"},
                                 {"lr_scheduler_type", "cosine"},
                                 {"warmup_ratio", "0.03"},
                                 {"weight_decay", "0.01"},
                                 {"save_total_limit", "3"},
                                 {"lora_r", "64"}});
  if (!settings.is_set("lora_r") || settings.options().lora_r > 0) {
    importer.add_defaults("Soup", {{"quantize", "nf4"}});
    add_lora_defaults(importer, "Soup", "16", "0.05");
  }
  if (settings.options().task == "dpo" || settings.options().task == "kto")
    importer.add_defaults("Soup", {{"prompt_format", "plain"}});
  if (settings.options().task != "grpo") return;
  importer.add_defaults(
      "Soup", {{"beta", "0.1"}, {"num_generations", "4"}, {"reward", "numeric"}, {"max_completion_length", "2048"}});
}

}  // namespace braid::config::keys
