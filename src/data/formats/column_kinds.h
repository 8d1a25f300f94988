#pragma once

#include <string_view>

#include "base/json_fwd.h"

// Tells a column that holds content from one that holds metadata, by its name and by its value.
namespace braid::data {

struct ColumnName {
  enum class Part { unknown, metadata, prompt, answer };

  Part part = Part::unknown;   // the part of an example that the name suggests
  bool is_content = false;     // whether the name alone makes any text in the column content
  bool takes_numbers = false;  // whether numbers count as content too
};

// Classifies a column by its name. The last word counts most: source_text is content, and text_source is metadata.
ColumnName meaning_of_name(std::string_view name);

// Whether there is running text, code, a set of choices or a message anywhere in the value.
bool holds_content(const Json& value);

bool is_message(const Json& value);

}  // namespace braid::data
