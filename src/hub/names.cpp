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

Location parse_location(std::string_view text) {
  const auto end_of_part = [&](size_t start) { return std::min(text.find('/', start), text.size()); };
  size_t end = end_of_part(end_of_part(0) + 1);
  const size_t at = text.substr(0, end).find('@');
  std::string revision = "main";
  if (at != std::string_view::npos) {
    for (const std::string_view special : {"@refs/convert/", "@refs/pr/"}) {
      if (text.substr(at).starts_with(special)) end = end_of_part(at + special.size());
    }
    revision = text.substr(at + 1, end - at - 1);
    for (const std::string_view slash : {"%2F", "%2f"}) {
      while (revision.find(slash) != std::string::npos) revision.replace(revision.find(slash), slash.size(), "/");
    }
  }
  return {.name = std::string(text.substr(0, std::min(at, end))),
          .revision = revision,
          .root = std::string(text.substr(0, end)),
          .path = std::string(text.substr(std::min(end + 1, text.size())))};
}

// Cache folder names write the slash as "--", so a repository name may not contain that.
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
