#pragma once

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "data/readers/names.h"

namespace braid::data {

// A value inside a row, which knows its path there (messages[2].content) for errors.
class Field {
 public:
  explicit Field(Json row) : value_(std::make_shared<const Json>(std::move(row))) {}

  const Json& value() const { return *value_; }
  const std::string& path() const { return path_; }

  // Finds the member with one of these names, compared after fold_name. Null counts as missing, and two matches with
  // different values are an error.
  std::optional<Field> find(std::initializer_list<std::string_view> names) const;
  Field get(std::initializer_list<std::string_view> names) const;

  // The member as text, or "" where it is missing.
  std::string text_of(std::initializer_list<std::string_view> names) const;

  std::string text() const;         // also accepts a number, since data exports turn "42" into one
  std::string answer_text() const;  // also accepts an object or a list, which is written as JSON
  std::vector<Field> items() const;
  bool is_empty() const;  // a blank string, list or object

  // Parses a string as JSON, which is how tables store nested columns. Any other value is returned unchanged.
  Field decoded() const;

  template <typename... Args>
  [[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) const {
    const std::string cause = fmt::format(format, std::forward<Args>(args)...);
    throw path_.empty() ? InputError("{}", cause) : InputError("field {}: {}", path_, cause);
  }
  [[noreturn]] void fail_expecting(std::string_view expected) const;

 private:
  Field(std::shared_ptr<const Json> value, std::string path) : value_(std::move(value)), path_(std::move(path)) {}

  std::string path_of(std::string_view member) const;

  std::shared_ptr<const Json> value_;  // keeps the whole row alive
  std::string path_;
};

}  // namespace braid::data
