#pragma once

#include "base/json_fwd.h"
#include "config/option_table.h"

namespace braid::config {

// A node of a parsed config: a YAML or JSON key with its value, or a command-line flag with its arguments.
struct Entry {
  enum class Kind { blank, word, list, map };

  std::string name;
  std::string path;   // with its sections, as in training.lora.r; or the flag
  std::string place;  // FILE:LINE; empty for a flag
  Kind kind = Kind::blank;
  std::string word{};
  bool quoted = false;
  bool is_bare = false;  // a flag with no arguments, which means true
  std::vector<Entry> items{};

  bool is_flag() const { return place.empty(); }
  std::string source() const { return is_flag() ? path : place + ": " + path; }
  bool is_blank() const { return kind == Kind::blank || (kind == Kind::word && word.empty()); }
  // Whether the value is blank, false, 0, none, or an empty list or map.
  bool is_off() const;

  // Returns a map's item, even if it is blank, or null if there is none.
  const Entry* find(std::string_view key) const;
  // Adds the items of another map that this one lacks.
  void fill_from(const Entry& weaker);
  Json to_json() const;
  // Returns the value as the words that Settings::set takes. There are none if it is blank.
  std::vector<std::string> words_for(const Option& option, const std::string& origin) const;
};

// Parses YAML or JSON. The result is always a map. Errors name `file` and the line.
Entry parse_document(const std::string& text, const std::string& file);

Entry flag_entry(const std::string& flag, const std::vector<std::string>& words);

}  // namespace braid::config
