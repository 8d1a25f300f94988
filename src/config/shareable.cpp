#include "config/shareable.h"

#include <algorithm>
#include <cctype>

#include "base/hash.h"
#include "base/json.h"
#include "config/words.h"

namespace braid::config {
namespace {

// A shell reads everything from the # on as a comment, so the hash cannot be mistaken for a command.
constexpr std::string_view kHashedCommand = "exec:#xxh3=";
constexpr size_t kHashDigits = 16;

// A reward's kind is matched in any letter case, and with spaces around it.
bool is_reward_of_kind(const std::string& reward, std::string_view kind) {
  const size_t colon = reward.find(':');
  std::string name = lower(reward.substr(0, colon));
  std::erase_if(name, [](unsigned char character) { return std::isspace(character) != 0; });
  return colon != std::string::npos && name == kind;
}

std::string last_part_of(const std::string& path) {
  return (Path(path) / "").parent_path().filename();
}

}  // namespace

Json without_secrets(Json options) {
  if (find_member(options, "reward") == nullptr) return options;
  for (Json& value : options["reward"]) {
    const std::string reward = value.is_string() ? value.get<std::string>() : "";
    const bool is_hashed = reward.starts_with(kHashedCommand) && reward.size() == kHashedCommand.size() + kHashDigits;
    if (is_reward_of_kind(reward, "exec") && !is_hashed) value = std::string(kHashedCommand) + Hash().add(reward).hex();
  }
  return options;
}

Json shareable_value(std::string_view option, Json value) {
  if (value.is_array()) {
    for (Json& item : value) item = shareable_value(option, item);
  }
  if (!value.is_string()) return value;
  const std::string text = value.get<std::string>();
  if (option == "reward" && is_reward_of_kind(text, "exec")) return "exec:...";
  if (option == "reward" && is_reward_of_kind(text, "regex")) return value;
  const bool is_text = option.ends_with("prompt") || option == "model_revision" || option == "lora_target_modules";
  if (is_text || text.starts_with("hf://") || text.find('/') == std::string::npos) return value;
  const bool is_hub_name = option.ends_with("model") && !text.starts_with('/') && !text.starts_with('.');
  return is_hub_name ? text : last_part_of(text);
}

}  // namespace braid::config
