#include "config/import/rules.h"

#include <fmt/ranges.h>

#include "base/json.h"
#include "config/words.h"

namespace braid::config::keys {
namespace {

bool is_among(const std::string& word, std::string_view values) {
  return std::ranges::any_of(split_words(values), [&](const std::string& value) {
    return word == lower(value) || (truth_of(word) && truth_of(word) == truth_of(value)) ||
           (number_of(word) && number_of(word) == number_of(value));
  });
}

}  // namespace

bool is_there(const Path& path) {
  std::error_code reported_by_open;
  return std::filesystem::exists(path, reported_by_open);
}

Action to(std::string_view option) {
  return [option](const Key& key) { key.pass_to(option); };
}

std::string choose(const Key& key, const Choices& choices) {
  std::vector<std::string> known;
  for (const auto& [theirs, ours] : choices) {
    if (is_among(key.word(), theirs)) return ours;
    std::ranges::move(split_words(theirs), std::back_inserter(known));
  }
  key.refuse("is {}, and Braid takes {}", excerpt(key.text()), fmt::join(known, ", "));
}

Action to(std::string_view option, Choices choices) {
  return [option, own = std::move(choices)](const Key& key) { key.set(option, choose(key, own)); };
}

Action if_on(std::string_view option, std::string word) {
  return [option, own = std::move(word)](const Key& key) {
    key.on() ? key.set(option, own) : key.no_bearing("it is off");
  };
}

Action section(KeyTable table) {
  return [own = std::move(table)](const Key& key) { key.read_section(own); };
}

Action no_bearing(Type type, std::string_view reason) {
  return [=](const Key& key) {
    if (type == kSwitch && key.word() != "auto") key.on();
    if (type == kNumber && key.word() != "auto") key.number();
    key.no_bearing(reason);
  };
}

Action lacks(std::string_view reason) {
  return [reason](const Key& key) { key.entry().is_off() ? key.no_bearing("it is off") : key.refuse("{}", reason); };
}

Action only(std::string_view values, std::string_view reason) {
  return [=](const Key& key) {
    for (const Key& item : key.items()) {
      if (!is_among(item.word(), values)) key.refuse("is {}, and {}", excerpt(item.text()), reason);
    }
    key.no_bearing("Braid always does so");
  };
}

}  // namespace braid::config::keys
