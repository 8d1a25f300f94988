#include "base/suggest.h"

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

// Returns "lr" for learning_rate.
std::string initials_of(std::string_view name) {
  std::string initials;
  for (size_t i = 0; i < name.size(); ++i) {
    if (i == 0 || name[i - 1] == '_') initials += name[i];
  }
  return initials;
}

}  // namespace

std::optional<std::string> nearest_name(std::string_view typed, const std::vector<std::string>& names) {
  // A name counts as one edit away if it contains the typed word, as num_train_epochs contains epochs, or if the typed
  // word is its initials.
  const auto distance = [&](const std::string& name) {
    const bool contains_typed = typed.size() > 3 && name.find(typed) != std::string::npos;
    return contains_typed || (typed.size() > 1 && initials_of(name) == typed) ? 1 : edit_distance(typed, name);
  };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  // Two edits turn any short word into another, but in a longer one they are two letters swapped.
  const size_t max_distance = typed.size() < 4 ? 1 : std::max<size_t>(2, typed.size() / 3);
  if (nearest == names.end() || distance(*nearest) > max_distance) return std::nullopt;
  return *nearest;
}

std::string suggestion(std::string_view typed, const std::vector<std::string>& names) {
  const std::optional<std::string> nearest = nearest_name(typed, names);
  return nearest ? "; the nearest is " + *nearest : "";
}

}  // namespace braid
