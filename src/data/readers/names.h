#pragma once

#include <set>
#include <string>
#include <string_view>

namespace braid::data {

std::string_view trim(std::string_view text);

// Trims the name and converts it to lower case.
std::string fold_case(std::string_view name);
// Like fold_case, for a field's name: spaces and dashes also become underscores.
std::string fold_name(std::string_view name);

// Column names, normalised by fold_name. They tell a table's header from a title or from text.
using KnownColumns = std::set<std::string, std::less<>>;

}  // namespace braid::data
