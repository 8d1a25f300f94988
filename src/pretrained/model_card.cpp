#include "pretrained/model_card.h"

#include <regex>
#include <set>

#include "config/settings.h"
#include "saving/checkpoint_folders.h"

namespace braid {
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

// A card is published, and should not show its author's folders.
std::string public_name(const std::string& name) {
  const bool is_local = name.starts_with('/') || name.starts_with('.');
  return is_local ? (Path(name) / "").parent_path().filename().native() : name;
}

Json without_folders(std::string_view option, Json value) {
  if (value.is_array()) {
    for (Json& item : value) item = without_folders(option, item);
  }
  if (!value.is_string() || option == "system_prompt") return value;
  // A command may hold a key.
  return value.get<std::string>().starts_with("exec:") ? "exec:..." : public_name(value);
}

std::string front_matter(const ModelCard& card, bool of_adapter) {
  static const std::regex kHubDataset(R"(hf://datasets/([\w.-]{1,96}/[\w.-]{1,96}).*)");
  std::string text =
      fmt::format("library_name: {}\npipeline_tag: text-generation\n", of_adapter ? "peft" : "transformers");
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

// Each value is JSON on one line, so none can end the block that they stand in.
std::string settings_of(const ModelCard& card) {
  const std::set<std::string_view> always{"task", "max_length", "seed", "lr_scheduler_type"};
  std::string text = fmt::format("model: {}\n", to_line(public_name(card.base)));
  for (const OptionArea& area : option_table()) {
    for (const Option& option : area.options) {
      const Json* value = find_member(card.options, option.name);
      const bool is_place = option.name == "model" || option.name == "base_model" || option.name == "output_dir";
      const bool counts =
          area.decides_result || option.name == "precision" || option.name.starts_with("zero_quantized");
      if (value == nullptr || is_place || !counts) continue;
      const bool sets_length = option.name == "num_train_epochs" && find_member(card.options, "max_steps") == nullptr;
      if (sets_length || always.contains(option.name) || *value != option_value({}, option))
        text += fmt::format("{}: {}\n", option.name, to_line(without_folders(option.name, *value)));
    }
  }
  return text;
}

}  // namespace

ModelCard ModelCard::of_run(std::string base, const Json& run) {
  ModelCard card{std::move(base), run.at("options")};
  card.options["precision"] = run.at("plan").at("precision");
  return card;
}

ModelCard ModelCard::of_stored(const ModelSource& source) {
  if (!source.run.is_null()) return of_run(source.base_name, source.run);
  const Json run = json_if_whole((source.adapter.empty() ? source.base : source.adapter) / kRecordFile);
  // Other tools write files of that name too.
  if (!run.contains("model_fingerprint") || !run.contains("plan")) return {source.base_name, nullptr};
  return of_run(source.adapter.empty() ? run.at("options").value("model", "") : source.base_name, run);
}

void ModelCard::remove_from(const Path& folder) {
  if (is_own_card(folder / kCardFile)) std::filesystem::remove(folder / kCardFile);
}

void ModelCard::write(const Path& folder, bool of_adapter) const {
  const Path path = folder / kCardFile;
  if (std::filesystem::exists(path) && !is_own_card(path)) return;
  const char* origin =
      is_from_scratch(*this)
          ? "Braid trained it from random weights in this model's shape, on this data, and with these settings:"
          : "Braid trained it from this base, on this data, and with these settings:";
  const char* loader = of_adapter ? "AutoPeftModelForCausalLM" : "AutoModelForCausalLM";
  write_file_atomically(
      path, fmt::format(R"(---
{}---
{}

# {}

{}

```yaml
{}```

## Use

```python
from {} import {}

model = {}.from_pretrained("THIS FOLDER OR REPOSITORY")
```

The licences and limits of the base model and the data hold for it too.
)",
                        front_matter(*this, of_adapter), kCardMark, of_adapter ? "A LoRA adapter" : "A language model",
                        options.is_null() ? "Braid wrote it from this model, which came with no record of its training:"
                                          : origin,
                        settings_of(*this), of_adapter ? "peft" : "transformers", loader, loader));
}

}  // namespace braid
