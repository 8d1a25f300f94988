#include "model/export/model_card.h"

#include <regex>
#include <set>

#include <fmt/ranges.h>

#include "base/log.h"
#include "checkpoint/storage/checkpoint_folders.h"
#include "config/settings.h"
#include "config/shareable.h"
#include "data/readers/names.h"
#include "model/source/model_folder.h"

namespace braid::model {
namespace {

constexpr std::string_view kCardMark =
    "<!-- Braid wrote this card, and replaces it at each export while this line is here. -->";

constexpr const char* kCardFile = "README.md";

bool is_own_card(const Path& path) {
  return std::filesystem::is_regular_file(path) && read_file(path).find(kCardMark) != std::string::npos;
}

bool is_from_scratch(const ModelCard& card) {
  return card.options.contains("init") && card.options["init"] == "random";
}

// A model card is published, so it should not show its author's local paths.
std::string public_name(const std::string& model) {
  return config::shareable_value("model", model);
}

// A model card should not show its author's prompts either, or a reward pattern that reveals their answers.
bool holds_users_text(std::string_view option) {
  return option == "system_prompt" || option == "chat_template_kwargs";
}

Json value_on_card(std::string_view option, const Json& value) {
  Json shown = config::shareable_value(option, value);
  if (option != "reward") return shown;
  for (Json& reward : shown) {
    if (reward.is_string() && data::fold_case(reward.get<std::string>()).starts_with("regex:")) reward = "regex:...";
  }
  return shown;
}

std::string front_matter(const ModelCard& card, bool of_adapter) {
  static const std::regex kHubDataset(R"(hf://datasets/([\w.-]{1,96}/[\w.-]{1,96}).*)");
  std::string text = fmt::format("library_name: {}\npipeline_tag: {}\n", of_adapter ? "peft" : "transformers",
                                 card.has_seen_images ? "image-text-to-text" : "text-generation");
  if (public_name(card.base) == card.base && !is_from_scratch(card))
    text += fmt::format("base_model: {}\n", to_line(card.base));
  Json tags{"braid"};
  if (card.options.contains("task")) tags.push_back(card.options["task"]);
  if (of_adapter) tags.push_back("lora");
  std::set<std::string> datasets;
  for (const Json& source : card.options.contains("data") ? card.options["data"] : Json()) {
    const std::string start = source.is_string() ? source.get<std::string>().substr(0, 256) : "";
    if (std::smatch parts; std::regex_match(start, parts, kHubDataset)) datasets.insert(parts[1]);
  }
  return text + (datasets.empty() ? "" : fmt::format("datasets: {}\n", to_line(datasets))) +
         fmt::format("tags: {}\n", to_line(tags));
}

// Each value is JSON on one line, so none can end the enclosing code block.
std::string settings_of(const ModelCard& card) {
  const std::set<std::string_view> always{"task", "max_length", "seed", "lr_scheduler_type"};
  std::string text = fmt::format("model: {}\n", to_line(public_name(card.base)));
  for (const config::OptionArea& area : config::option_table()) {
    for (const config::Option& option : area.options) {
      const Json* value = find_member(card.options, option.name);
      const bool is_location = option.name == "model" || option.name == "base_model" || option.name == "output_dir";
      const bool affects_result =
          area.decides_result || option.name == "precision" || option.name.starts_with("zero_quantized");
      if (value == nullptr || is_location || !affects_result || holds_users_text(option.name)) continue;
      const bool sets_length = option.name == "num_train_epochs" && find_member(card.options, "max_steps") == nullptr;
      if (sets_length || always.contains(option.name) || *value != config::option_value({}, option))
        text += fmt::format("{}: {}\n", option.name, to_line(value_on_card(option.name, *value)));
    }
  }
  return text;
}

bool has_chat_template(const Path& folder) {
  return std::filesystem::exists(folder / "chat_template.jinja") ||
         find_member(try_read_json(folder / "tokenizer_config.json"), "chat_template") != nullptr;
}

// transformers and PEFT cannot open the base that such an adapter names.
constexpr std::string_view kUsageOverGguf = R"(```sh
braid chat --model THIS_FOLDER
braid export --model THIS_FOLDER --format gguf-adapter --output-dir for-llama-cpp
braid merge --model THIS_FOLDER --output-dir for-transformers
```)";

// A processor that is given a file's path may ignore its EXIF orientation, and load_image does not.
constexpr std::string_view kAnswerAboutImage = R"(processor = AutoProcessor.from_pretrained(name)

parts = [{"type": "image", "image": load_image("image.jpg")}, {"type": "text", "text": "What is this?"}]
inputs = processor.apply_chat_template(
    [{"role": "user", "content": parts}], add_generation_prompt=True, tokenize=True, return_dict=True, return_tensors="pt"
)
output = model.generate(**inputs, max_new_tokens=256)
print(processor.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
)";

// Python that loads the export in `folder` and, if it has a tokenizer, answers a prompt.
std::string usage_of(const Path& folder, bool of_adapter, bool is_wrapper, bool takes_images) {
  const bool has_tokenizer = std::filesystem::exists(folder / "tokenizer.json");
  // The classes for causal LMs may load only a wrapper's text model, whose modules an adapter's names would not match.
  const char* auto_class = is_wrapper ? "AutoModelForImageTextToText" : "AutoModelForCausalLM";
  std::set<std::string_view> imports;
  if (!of_adapter || is_wrapper) imports.insert(auto_class);
  if (of_adapter) imports.insert("GenerationConfig");
  if (has_tokenizer) imports.insert(takes_images ? "AutoProcessor" : "AutoTokenizer");
  std::string code;
  if (of_adapter)
    code = is_wrapper ? "from peft import PeftConfig, PeftModel\n" : "from peft import AutoPeftModelForCausalLM\n";
  code += fmt::format("from transformers import {}\n", fmt::join(imports, ", "));
  if (takes_images) code += "from transformers.image_utils import load_image\n";
  code += "\nname = \"THIS FOLDER OR REPOSITORY\"\n";
  if (!of_adapter) {
    code += fmt::format("model = {}.from_pretrained(name)\n", auto_class);
  } else {
    code += is_wrapper ? R"(adapter = PeftConfig.from_pretrained(name)
base = AutoModelForImageTextToText.from_pretrained(adapter.base_model_name_or_path, revision=adapter.revision)
model = PeftModel.from_pretrained(base, name)
)"
                       : "model = AutoPeftModelForCausalLM.from_pretrained(name)\n";
    code += R"(# PEFT would take the base's stop tokens, and these include the ones that training added.
model.generation_config = GenerationConfig.from_pretrained(name)
)";
  }
  if (!has_tokenizer) return code;
  if (takes_images) return code + std::string(kAnswerAboutImage);
  code += "tokenizer = AutoTokenizer.from_pretrained(name)\n\n";
  code += has_chat_template(folder) ? R"(messages = [{"role": "user", "content": "Hello!"}]
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True, return_tensors="pt")
)"
                                    : "inputs = tokenizer(\"Hello\", return_tensors=\"pt\")\n";
  return code + R"(prompt = inputs["input_ids"]
output = model.generate(input_ids=prompt, attention_mask=inputs["attention_mask"], max_new_tokens=256)
print(tokenizer.decode(output[0, prompt.shape[1] :], skip_special_tokens=True))
)";
}

}  // namespace

ModelCard ModelCard::of_run(std::string base, const Json& run) {
  ModelCard card{std::move(base), run.at("options"), run.value("has_images", false)};
  card.options["precision"] = run.at("plan").at("precision");
  return card;
}

ModelCard ModelCard::of_stored(const ModelSource& source) {
  if (!source.run.is_null()) return of_run(source.base_name, source.run);
  const Json run = try_read_json((source.adapter.empty() ? source.base : source.adapter) / checkpoint::kRecordFile);
  // Other tools write files of that name too.
  if (!run.contains("model_fingerprint") || !run.contains("plan")) return {source.base_name, nullptr};
  return of_run(source.adapter.empty() ? run.at("options").value("model", "") : source.base_name, run);
}

void ModelCard::remove_from(const Path& folder) {
  if (is_own_card(folder / kCardFile)) std::filesystem::remove(folder / kCardFile);
}

void ModelCard::write(const Path& folder, bool of_adapter, bool is_wrapper) const {
  const Path path = folder / kCardFile;
  if (std::filesystem::exists(path) && !is_own_card(path)) {
    log::warn("there is no model card, because the folder has a {} that Braid did not write", kCardFile);
    return;
  }
  const char* origin =
      is_from_scratch(*this)
          ? "Braid trained it from random weights in this model's shape, on this data, and with these settings:"
          : "Braid trained it from this base, on this data, and with these settings:";
  const std::string usage =
      of_adapter && is_gguf_file(base)
          ? std::string(kUsageOverGguf)
          : fmt::format("```python\n{}```", usage_of(folder, of_adapter, is_wrapper, has_seen_images));
  write_file_atomically(
      path,
      fmt::format(R"(---
{}---
{}

# {}

{}

```yaml
{}```

## Use

{}

The licences and limits of the base model and the data hold for it too.
)",
                  front_matter(*this, of_adapter), kCardMark, of_adapter ? "A LoRA adapter" : "A language model",
                  options.is_null() ? "Braid has no record of how it was trained. It started as this model:" : origin,
                  settings_of(*this), usage));
}

}  // namespace braid::model
