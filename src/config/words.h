#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

// Parsing of single values from a flag or a YAML file.
namespace braid::config {

inline std::string lower(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

inline std::optional<bool> parse_bool(const std::string& word) {
  const std::string text = lower(word);
  if (text == "true" || text == "yes" || text == "on") return true;
  return text == "false" || text == "no" || text == "off" ? std::optional(false) : std::nullopt;
}

inline std::optional<double> parse_number(std::string_view word) {
  double value = 0;
  const auto [stop, error] = std::from_chars(word.begin(), word.end(), value);
  return error == std::errc() && stop == word.end() && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

// Expands a leading ~, which the shell does not do for a path in a YAML file or after an equals sign.
inline std::string with_home(const std::string& path) {
  const char* home = std::getenv("HOME");
  return home != nullptr && (path == "~" || path.starts_with("~/")) ? home + path.substr(1) : path;
}

// Joins words as a sentence would, as in "a, b or c".
inline std::string in_prose(const std::vector<std::string_view>& words, std::string_view conjunction) {
  std::string text;
  for (size_t i = 0; i < words.size(); ++i) {
    if (i > 0) text += i + 1 < words.size() ? ", " : " " + std::string(conjunction) + " ";
    text += words[i];
  }
  return text;
}

// Splits text at spaces and commas.
inline std::vector<std::string> split_words(std::string_view text) {
  std::string spaced(text);
  std::ranges::replace(spaced, ',', ' ');
  std::vector<std::string> words;
  for (const auto part : std::views::split(spaced, ' ')) {
    if (!part.empty()) words.emplace_back(part.begin(), part.end());
  }
  return words;
}

}  // namespace braid::config
