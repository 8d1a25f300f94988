#include <fmt/ranges.h>

#include "base/json.h"
#include "config/import/importer.h"
#include "config/words.h"

namespace braid::config {

const Options& Key::options() const {
  return importer_->settings_.options();
}

const std::string& Key::text() const {
  if (entry_->kind != Entry::Kind::word) refuse("must be one value, not {}", excerpt(entry_->to_json()));
  return entry_->word;
}

std::string Key::word() const {
  return lower(text());
}

bool Key::on() const {
  // Python's argument parsers accept 1 and 0.
  if (text() == "1" || text() == "0") return text() == "1";
  if (!parse_bool(text())) refuse("must be true or false, not '{}'", text());
  return *parse_bool(text());
}

double Key::number() const {
  if (!(parse_number(text()) >= 0)) refuse("must be a number that is not negative, not '{}'", text());
  return *parse_number(text());
}

int64_t Key::count() const {
  if (number() < 1 || number() >= 0x1p31 || number() != std::floor(number()))
    refuse("must be a whole number above 0, not '{}'", text());
  return static_cast<int64_t>(number());
}

std::vector<Key> Key::items() const {
  if (entry_->kind != Entry::Kind::list) return {*this};
  std::vector<Key> keys;
  keys.reserve(entry_->items.size());
  for (const Entry& item : entry_->items) keys.emplace_back(*importer_, item, *section_);
  return keys;
}

std::vector<std::string> Key::texts() const {
  std::vector<std::string> all;
  std::ranges::transform(items(), std::back_inserter(all), &Key::text);
  return all;
}

std::optional<Key> Key::sibling(std::string_view name) const {
  return Key(*importer_, *section_, *section_).child(name);
}

std::optional<Key> Key::child(std::string_view name) const {
  const Entry* found = entry_->find(name);
  return found == nullptr || found->is_blank() ? std::nullopt : std::optional(Key(*importer_, *found, *entry_));
}

bool Key::sibling_is_on(std::string_view name) const {
  return sibling(name) && !sibling(name)->entry().is_off();
}

void Key::set_list(std::string_view option, const std::vector<std::string>& words) const {
  const Settings& settings = importer_->settings_;
  const Option& own = importer_->option_named(option);
  if (settings.has_equivalent_set(
          option, [&](std::string_view other) { return importer_->is_overridden_by_flag(*entry_, other); }))
    return;
  const bool is_new = !settings.is_set(option);
  importer_->set(*entry_, own, words, entry_->source());
  if (is_new) importer_->imported_[own.name] = entry_;
}

void Key::pass_to(std::string_view option) const {
  const std::vector<std::string> words = entry_->words_for(importer_->option_named(option), entry_->source());
  if (!words.empty()) set_list(option, words);
}

void Key::add_to(std::string_view option, const std::string& member, const Json& value) const {
  Json object = Json::object();
  if (importer_->imported_.contains(option)) {
    object = option_value(options(), importer_->option_named(option));
    if (object.value(member, value) == value) importer_->unset(option);
  }
  object[member] = value;
  set(option, to_line(object));
}

void Key::append_to(std::string_view option, const std::string& word) const {
  std::vector<std::string> words;
  if (importer_->imported_.contains(option)) {
    words = option_value(options(), importer_->option_named(option));
    importer_->unset(option);
  }
  words.push_back(word);
  set_list(option, words);
}

void Key::imply(std::string_view option, const std::string& word) const {
  importer_->implied_.push_back({importer_->option_named(option).name, word, entry_->source()});
}

void Key::deny(std::string_view option, const std::string& word) const {
  defer([option, word, flag_wins = importer_->is_overridden_by_flag(*entry_, option)](const Key& key) {
    if (flag_wins || option_value(key.options(), key.importer_->option_named(option)) != word) return;
    key.refuse("is {}, but {} makes {} {}", key.text(), key.importer_->settings_.sources().find(option)->second, option,
               word);
  });
}

const Entry& Key::as_section() const {
  if (entry_->kind == Entry::Kind::map) return *entry_;
  if (!entry_->word.starts_with('{')) refuse("must be a section of keys, not {}", excerpt(entry_->to_json()));
  return importer_->keep(parse_document(to_line(parse_json(entry_->word, entry_->source())), entry_->source()));
}

void Key::read_section(const KeyTable& table) const {
  importer_->read(as_section(), table);
}

void Key::defer(std::function<void(const Key&)> step) const {
  importer_->deferred_.emplace_back([key = *this, action = std::move(step)] { action(key); });
}

void Key::ignore(std::string_view reason) const {
  importer_->ignored_.emplace_back(entry_, reason);
}

void Key::warn(std::string_view how) const {
  std::erase(importer_->unreported_, entry_);
  importer_->settings_.add_note(fmt::format("warning: {}: {}", entry_->source(), how));
}

}  // namespace braid::config
