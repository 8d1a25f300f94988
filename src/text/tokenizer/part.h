#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

namespace braid::text::tokenizer {

// A value inside tokenizer.json together with its JSON path, so that an error can name the file and the field. It views
// an unordered nlohmann::json, because ordered JSON finds keys by linear search and a vocabulary has 150,000 of them.
class Part {
 public:
  Part(const nlohmann::json& value, std::string_view file, std::string path = "");

  const nlohmann::json& json() const { return *value_; }

  std::optional<Part> find(std::string_view key) const;  // nullopt if the key is missing or null
  Part operator[](std::string_view key) const;
  std::vector<Part> items() const;

  // Returns this part or, if it is a Sequence, the steps under `key`, with nested Sequences flattened.
  std::vector<Part> steps(std::string_view key) const;

  const std::string& text() const;
  const std::string& character() const;
  const std::string& type() const { return (*this)["type"].text(); }
  int32_t index() const;  // an id or a count
  bool flag(std::string_view key, bool default_value) const;

  [[noreturn]] void refuse(std::string_view cause) const;
  [[noreturn]] void refuse_type(std::string_view supported) const;

 private:
  const nlohmann::json* value_;
  std::string_view file_;
  std::string path_;
};

// Tables are indexed by id, so ids must be bounded. The largest vocabularies in use have 2^18 tokens.
constexpr int32_t kIdLimit = 1 << 22;

}  // namespace braid::text::tokenizer
