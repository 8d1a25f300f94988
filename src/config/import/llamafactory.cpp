#include "base/json.h"
#include "config/import/datasets.h"
#include "config/import/tools.h"
#include "config/words.h"

namespace braid::config::keys {
namespace {

constexpr std::string_view kFactory = "LLaMA-Factory";

// LLaMA-Factory takes a list as YAML's own, or as one text with commas.
std::vector<std::string> names_in(const Key& key) {
  std::vector<std::string> names;
  for (const std::string& text : key.texts()) std::ranges::move(split_words(text), std::back_inserter(names));
  return names;
}

constexpr std::string_view kOwnResizing = "the model's own processor resizes images, within max_pixels";

// The keys of one dataset in dataset_info.json.
KeyTable dataset_info_keys() {
  const auto read_prompt = [](const Key& key) {
    column_for(key.sibling("response") || key.sibling("chosen") ? "instruction" : "text")(key);
  };
  const KeyTable columns{
      kFactory,
      {{"prompt", read_prompt},
       {"query", column_for("input")},
       {"response", column_for("output")},
       {"kto_tag", column_for("label")},
       {"history system tools chosen rejected", [](const Key& key) { column_for(key.entry().name)(key); }},
       {"messages",
        [](const Key& key) {
          if (!std::set<std::string>{"messages", "conversations", "conversation"}.contains(key.text()))
            key.add_to("columns", key.text(), "messages");
        }},
       {"images",
        [](const Key& key) {
          if (key.text() != "images" && key.text() != "image") key.add_to("columns", key.text(), "images");
        }},
       {"videos audios", unsupported("Braid takes no audio or video")}}};
  const KeyTable tags{kFactory,
                      {{"role_tag", names_for("role")},
                       {"content_tag", names_for("content")},
                       {"system_tag", names_for("system")},
                       {"user_tag", names_for("user")},
                       {"assistant_tag", names_for("assistant")},
                       {"observation_tag", names_for("tool")},
                       {"function_tag", names_for("tool_call")}}};
  return {kFactory,
          {{"file_name hf_hub_url subset folder split num_samples", read_elsewhere},
           {"formatting ranking", ignored(kAny, "Braid tells each row's shape by its fields")},
           {"ms_hub_url om_hub_url", ignored(kAny, "Braid downloads from the Hugging Face hub only")},
           {"columns", section(columns)},
           {"tags", section(tags)}}};
}

std::string source_of(const Key& dataset, const Path& folder, const std::optional<Key>& max_samples) {
  const auto text_of = [&](std::string_view name, const std::string& fallback = "") {
    return dataset.child(name) ? dataset.child(name)->text() : fallback;
  };
  if (!dataset.child("hf_hub_url") && !dataset.child("file_name")) dataset.refuse("needs a file_name or an hf_hub_url");
  DatasetName name{text_of("hf_hub_url", folder / text_of("file_name")), text_of("folder", text_of("subset")),
                   text_of("split", "train")};
  std::optional<int64_t> rows;
  for (const std::optional<Key>& limit : {dataset.child("num_samples"), max_samples}) {
    if (limit) rows = std::min(rows.value_or(limit->count()), limit->count());
  }
  if (const auto drawn = dataset.child("num_samples")) drawn->warn("Braid takes the first rows, and draws none");
  if (rows) name.split += fmt::format("[:{}]", *rows);
  // A local path is never a name on the hub.
  if (!dataset.child("hf_hub_url") && !path_exists(name.path)) dataset.refuse("{} does not exist", name.path);
  return sources_of(dataset, name).front();
}

// Looks each name up in dataset_info.json.
Action datasets(std::string_view option) {
  return [option](const Key& key) {
    if (key.importer().is_overridden_by_flag(key.entry(), option)) return;
    const Path folder = with_home(key.sibling("dataset_dir") ? key.sibling("dataset_dir")->text() : "data");
    const Path file = folder / "dataset_info.json";
    if (!path_exists(file)) key.refuse("there is no {}; set dataset_dir, or give the files with --{}", file, option);
    const Entry& known = key.importer().keep(parse_document(to_line(read_json_object(file)), file));
    std::vector<std::string> sources;
    for (const std::string& name : names_in(key)) {
      const std::optional<Key> dataset = Key(key.importer(), known, known).child(name);
      if (!dataset) key.refuse("{} has no dataset {}", file, name);
      dataset->read_section(dataset_info_keys());
      sources.push_back(source_of(*dataset, folder, key.sibling("max_samples")));
    }
    key.set_list(option, sources);
  };
}

void read_stage(const Key& key) {
  key.set("task", choose(key, {{"sft pt", "sft"}, {"dpo", "dpo"}, {"kto", "kto"}}));
  if (key.word() == "pt") key.imply("packing", "true");
}

void read_tuning(const Key& key) {
  if (choose(key, {{"full", "full"}, {"lora", "lora"}}) == "full") key.set("lora_r", "0");
}

void read_lora_rank(const Key& key) {
  if (key.sibling("finetuning_type") && key.sibling("finetuning_type")->word() == "full") {
    key.ignore("no adapter is asked for");
  } else {
    key.pass_to("lora_r");
  }
}

void read_lora_target(const Key& key) {
  const std::vector<std::string> names = names_in(key);
  key.set_list("lora_target_modules", names == std::vector<std::string>{"all"} ? split_words("all-linear") : names);
}

void read_template(const Key& key) {
  key.set("chat_template", choose(key, {{"chatml", "chatml"},
                                        {"llama3", "llama3"},
                                        {"qwen", "qwen2"},
                                        {"qwen3 qwen3_nothink qwen3_vl qwen3_vl_nothink", "qwen3"},
                                        {"qwen3_5 qwen3_5_nothink", "qwen3_5"},
                                        {"gemma3", "gemma3"}}));
  if (key.word().ends_with("_nothink")) key.warn("Braid uses the model's own template, with any think block it has");
}

// Braid trains the tower and its projector together, and LLaMA-Factory freezes each unless it is told otherwise.
void read_frozen_vision(const Key& key) {
  const auto is_frozen = [&](const char* name) { return !key.sibling(name) || key.sibling(name)->on(); };
  if (is_frozen("freeze_vision_tower") != is_frozen("freeze_multi_modal_projector"))
    key.refuse("Braid trains the vision tower and its projector together, so freeze both or neither");
  if (!key.on()) key.imply("train_vision", "true");
}

// Only Qwen's processors keep an image's size. The others undo what LLaMA-Factory shrinks.
void read_image_pixels(const Key& key) {
  const std::string name = key.sibling("template") ? key.sibling("template")->word() : "";
  if (name.starts_with("qwen3_vl") || name.starts_with("qwen3_5")) return key.pass_to("max_pixels");
  ignored(kNumber, kOwnResizing)(key);
}

void read_added_tokens(const Key& key) {
  for (const std::string& token : names_in(key)) key.append_to("add_tokens", token);
}

}  // namespace

KeyTable llamafactory() {
  const KeyTable own{
      kFactory,
      {
          {"model_name_or_path",
           [](const Key& key) { key.pass_to(key.sibling("adapter_name_or_path") ? "base_model" : "model"); }},
          {"adapter_name_or_path", to("model")},
          {"stage", read_stage},
          {"template", read_template},
          {"default_system", to("system_prompt")},
          {"add_special_tokens", read_added_tokens},
          {"add_tokens", unsupported("Braid's new tokens are special, so list them in add_special_tokens")},

          {"dataset", datasets("data")},
          {"eval_dataset", datasets("eval_data")},
          {"dataset_dir max_samples", read_elsewhere},
          {"val_size", to("val_split")},
          {"cutoff_len", to("max_length")},
          {"train_on_prompt", if_on("train_on", "all")},
          {"mask_history", if_on("train_on", "last")},
          {"neat_packing", if_on("packing", "true")},
          {"disable_shuffling", if_on("shuffle", "false")},
          {"mix_strategy", only("concat", "Braid mixes datasets by data_weights")},

          {"finetuning_type", read_tuning},
          {"lora_rank", read_lora_rank},
          {"lora_target", read_lora_target},
          {"additional_target", [](const Key& key) { key.set_list("modules_to_save", names_in(key)); }},
          {"freeze_vision_tower freeze_multi_modal_projector", read_frozen_vision},
          {"image_max_pixels", read_image_pixels},
          {"quantization_bit", to("quantize", {{"4", "nf4"}, {"8", "int8"}})},
          {"quantization_method", only("bnb bitsandbytes", "Braid has NF4 and int8")},
          {"quantization_type", only("nf4", "Braid's 4 bits are nf4")},
          {"double_quantization", read_double_quant},

          {"pref_beta", to("beta")},
          {"pref_loss", to("loss_type", {{"sigmoid", "sigmoid"}, {"ipo", "ipo"}})},
          {"kto_chosen_weight", to("desirable_weight")},
          {"kto_rejected_weight", to("undesirable_weight")},
          {"early_stopping_steps", to("early_stopping_patience")},
          {"pure_bf16", if_on("precision", "bf16")},
          {"fp8", if_on("fp8_gemm", "true")},
          {"disable_gradient_checkpointing", if_on("recompute", "false")},

          {"use_galore use_apollo use_badam use_muon use_adam_mini use_llama_pro use_kt use_*_loss pissa_init "
           "loraplus_lr_ratio mixture_of_depths shift_attn pref_ftx pref_bco_weight dpo_label_smoothing "
           "create_new_adapter freeze_language_model tokenized_path predict_with_generate",
           unsupported(kNotImplemented)},
          {"use_swanlab", unsupported(kNoTracker)},

          {"flash_attn enable_liger_kernel use_unsloth use_unsloth_gc use_reentrant_gc use_v1_kernels fp8_* upcast_*",
           ignored(kAny, kOwnKernels)},
          {"use_fast_tokenizer resize_vocab cache_dir", ignored(kAny, kOwnLoading)},
          {"overwrite_cache preprocessing_* streaming buffer_size", ignored(kAny, kOwnReading)},
          {"plot_loss include_effective_tokens_per_second", ignored(kSwitch, kOwnLogs)},
          {"image_min_pixels video_m??_pixels", ignored(kNumber, kOwnResizing)},
      },
      true};
  return own.then(trainer());
}

void fill_in_llamafactory(Importer& importer, const Entry& file) {
  const Settings& settings = importer.settings();
  importer.add_defaults(kFactory, {{"output_dir", "trainer_output"},
                                   {"max_length", "2048"},
                                   {"per_device_train_batch_size", "8"},
                                   {"learning_rate", "5e-5"},
                                   {"recompute", "true"},
                                   {"save_steps", "500"},
                                   {"save_total_limit", "0"}});
  if (const Entry* adapter = file.find("adapter_name_or_path"); adapter != nullptr && !adapter->is_blank()) return;
  const int64_t rank = settings.is_set("lora_r") ? settings.options().lora_r : 8;
  if (rank > 0) importer.add_defaults(kFactory, {{"lora_r", "8"}, {"lora_alpha", std::to_string(2 * rank)}});
}

}  // namespace braid::config::keys
