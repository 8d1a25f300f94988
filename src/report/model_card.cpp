#include "report/model_card.h"

#include <regex>
#include <set>

#include "config/settings.h"

namespace braid {
namespace {

constexpr std::string_view kCardMark =
    "<!-- Braid wrote this card, and replaces it at each export while this line is here. -->";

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
  if (public_name(card.base) == card.base) text += fmt::format("base_model: {}\n", to_line(card.base));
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

void ModelCard::write(const Path& folder, bool of_adapter) const {
  const Path path = folder / "README.md";
  if (std::filesystem::exists(path) && read_file(path).find(kCardMark) == std::string::npos) return;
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
                                          : "Braid trained it from this base, on this data, and with these settings:",
                        settings_of(*this), of_adapter ? "peft" : "transformers", loader, loader));
}

}  // namespace braid
