#include "hub/names.h"

#include <algorithm>
#include <cctype>
#include <ranges>

namespace braid::hub {
namespace {

template <typename Test>
bool all_parts(std::string_view path, Test test) {
  return !path.empty() && std::ranges::all_of(path | std::views::split('/'), [&](const auto& part) {
    return test(std::string_view(part.begin(), part.end()));
  });
}

bool is_plain_word(std::string_view word) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-' || c == '.'; };
  return !word.empty() && word.size() <= 128 && !word.starts_with('.') && std::ranges::all_of(word, is_plain);
}

}  // namespace

// The cache spells the slash as two dashes, so a name may not hold those.
bool is_repository_name(std::string_view name) {
  return all_parts(name, is_plain_word) && std::ranges::count(name, '/') <= 1 &&
         name.find("--") == std::string_view::npos;
}

bool is_commit(std::string_view revision) {
  return revision.size() == 40 && revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_etag(std::string_view etag) {
  return is_plain_word(etag);
}

bool is_inner_path(std::string_view path) {
  return all_parts(path, [](std::string_view part) {
    const auto is_control = [](unsigned char c) { return std::iscntrl(c) != 0; };
    return !part.empty() && part != "." && part != ".." && std::ranges::none_of(part, is_control);
  });
}

}  // namespace braid::hub
