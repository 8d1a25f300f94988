#pragma once

#include <set>
#include <string>
#include <string_view>

namespace braid::data {

std::string_view trim(std::string_view text);

// With no regard to letter case or the spaces around it.
std::string fold_case(std::string_view name);
// The same for a field's name, in which a space or a dash stands for an underscore.
std::string fold_name(std::string_view name);

// The folded names by which a table's header is told from a title, or from text.
using KnownColumns = std::set<std::string, std::less<>>;

}  // namespace braid::data
