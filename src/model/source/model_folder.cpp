#include "model/source/model_folder.h"

#include "base/json.h"
#include "checkpoint/storage/checkpoint_folders.h"

namespace braid::model {

bool is_gguf_file(const Path& path) {
  if (!std::filesystem::is_regular_file(path)) return path.extension() == ".gguf";
  return path.extension() == ".gguf" || File(path, File::Mode::read).read_up_to(4) == "GGUF";
}

bool holds_adapter(const Path& folder) {
  if (!exists(folder / "adapter_config.json")) return false;
  if (exists(folder / "model.safetensors") || exists(folder / "model.safetensors.index.json")) {
    throw InputError("{} holds both a full model and an adapter. Which is meant? Move the other's files out", folder);
  }
  const Json config = read_json_object(folder / "adapter_config.json");
  if (!config.contains("peft_type") &&
      (config.contains("lora_parameters") || exists(folder / "adapters.safetensors"))) {
    throw InputError(
        "{} is an mlx-lm adapter, and Braid reads only PEFT's. Merge it into its base with mlx_lm.fuse, and name the "
        "model that this writes",
        folder);
  }
  if (exists(folder / "adapter_model.bin") && !exists(folder / "adapter_model.safetensors")) {
    throw InputError(
        "{} is a pickle, which Braid does not read. Load the adapter in PEFT and call save_pretrained, which writes "
        "adapter_model.safetensors",
        folder / "adapter_model.bin");
  }
  return true;
}

void refuse_folder_without_model(const Path& folder) {
  if (exists(folder / "config.json") || exists(folder / "adapter_config.json")) return;
  if (exists(folder / "sweep.json"))
    throw InputError("{} is a sweep. Name a run in it, such as {}", folder, folder / "best");
  const checkpoint::CheckpointFolders checkpoints(folder);
  if (const std::vector<int64_t> steps = checkpoints.steps(); !steps.empty()) {
    throw InputError(
        "{} holds a run that has not written its model yet. Run its braid train command again to finish it, or use its "
        "latest checkpoint: --model {}",
        folder, checkpoints.path(steps[0]));
  }
  for (const Path& file : entries_of(folder)) {
    if (file.extension() == ".gguf")
      throw InputError("{} has no config.json. To use its GGUF file, name that: {}", folder, file);
  }
  if (exists(folder / checkpoint::kRecordFile)) {
    throw InputError(
        "{} holds a run that has written neither its model nor a checkpoint yet. Run its braid train command again to "
        "finish it",
        folder);
  }
}

// Returns nothing for a damaged file, which is refused later, when its weights are read.
std::optional<int64_t> vocabulary_of_adapter(const Path& folder) {
  constexpr uint64_t kLongestHeader = 100'000'000;
  const std::optional<File> file = open_if_there(folder / "adapter_model.safetensors");
  uint64_t length = 0;
  if (!file || std::cmp_less(file->size(), sizeof length)) return std::nullopt;
  file->read_at(0, &length, sizeof length);
  if (length > kLongestHeader || std::cmp_less(file->size(), sizeof length + length)) return std::nullopt;
  std::string text(length, ' ');
  file->read_at(sizeof length, text.data(), std::ssize(text));
  const auto header = nlohmann::json::parse(text, nullptr, false);
  if (!header.is_object()) return std::nullopt;
  const auto first_size = nlohmann::json::json_pointer("/shape/0");
  for (const auto& [key, entry] : header.items()) {
    const bool is_table = key.find(".embed_tokens.") != std::string::npos && key.ends_with(".weight") &&
                          key.find(".lora_") == std::string::npos;
    if (is_table && entry.contains(first_size) && entry.at(first_size).is_number_unsigned())
      return entry.at(first_size).get<int64_t>();
  }
  return std::nullopt;
}

}  // namespace braid::model
