#include "core/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>

namespace braid {
namespace {

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const bool same = std::tolower(letter) == std::tolower(static_cast<unsigned char>(to[i - 1]));
      const size_t replaced = diagonal + (same ? 0 : 1);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string nearest_name(std::string_view typed, const std::vector<std::string>& names) {
  // A name that holds the typed word whole, as num_train_epochs holds epochs, is one edit away.
  const auto distance = [&](const std::string& name) {
    return typed.size() > 3 && name.find(typed) != std::string::npos ? 1 : edit_distance(typed, name);
  };
  return *std::ranges::min_element(names, {}, distance);
}

}  // namespace braid
