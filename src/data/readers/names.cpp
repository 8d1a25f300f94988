#include "data/readers/names.h"

#include <algorithm>

namespace braid::data {

std::string_view trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

std::string fold_case(std::string_view name) {
  std::string folded(trim(name));
  for (char& c : folded) {
    if (c >= 'A' && c <= 'Z') c += 'a' - 'A';
  }
  return folded;
}

std::string fold_name(std::string_view name) {
  std::string folded = fold_case(name);
  std::ranges::replace_if(folded, [](char c) { return c == ' ' || c == '-'; }, '_');
  return folded;
}

}  // namespace braid::data
