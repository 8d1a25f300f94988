#include "config/import/rules.h"

#include <fmt/ranges.h>

#include "base/environment.h"
#include "base/json.h"
#include "config/words.h"

namespace braid::config::keys {
namespace {

bool is_among(const std::string& word, std::string_view values) {
  return std::ranges::any_of(split_words(values), [&](const std::string& value) {
    return word == lower(value) || (parse_bool(word) && parse_bool(word) == parse_bool(value)) ||
           (parse_number(word) && parse_number(word) == parse_number(value));
  });
}

}  // namespace

bool path_exists(const Path& path) {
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
  return [option, mapping = std::move(choices)](const Key& key) { key.set(option, choose(key, mapping)); };
}

Action if_on(std::string_view option, std::string word) {
  return [option, value = std::move(word)](const Key& key) {
    if (key.on()) {
      key.set(option, value);
    } else {
      key.ignore("it is off");
    }
  };
}

Action section(KeyTable table) {
  return [rules = std::move(table)](const Key& key) { key.read_section(rules); };
}

Action ignored(Type type, std::string_view reason) {
  return [=](const Key& key) {
    if (type == kSwitch && key.word() != "auto") key.on();
    if (type == kNumber && key.word() != "auto") key.number();
    key.ignore(reason);
  };
}

Action unsupported(std::string_view reason) {
  return [reason](const Key& key) {
    if (key.entry().is_off()) {
      key.ignore("it is off");
    } else {
      key.refuse("{}", reason);
    }
  };
}

Action only(std::string_view values, std::string_view reason) {
  return [=](const Key& key) {
    for (const Key& item : key.items()) {
      if (!is_among(item.word(), values)) key.refuse("is {}, and {}", excerpt(item.text()), reason);
    }
    key.ignore("Braid always does so");
  };
}

Action tracker_variable(std::string_view tracker) {
  return [tracker](const Key& key) {
    key.defer([tracker](const Key& deferred) {
      std::string name = with_underscores(deferred.entry().name);
      std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::toupper(c); });
      if (std::ranges::count(deferred.options().report_to, tracker) > 0 && variable(name.c_str()).empty())
        deferred.refuse("Braid leaves this to {}'s client; set the environment variable {}", tracker, name);
      deferred.ignore(kOwnTrackers);
    });
  };
}

}  // namespace braid::config::keys
