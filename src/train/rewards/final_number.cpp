#include "train/rewards/final_number.h"

#include <algorithm>
#include <vector>

#include "text/tokenizer/regex.h"

namespace braid::train {

namespace {

// The dash in 16-3 is not a minus sign, and commas count only between groups of three digits.
constexpr const char* kNumber =
    R"((?:(?<![\w)])[-\x{2212}] ?(?=\\?\p{Sc})|(?<![\w)])[-\x{2212}])?(?:\\?\p{Sc} ?)?)"
    R"((?:(?:[0-9]{1,3}(?:(?:,|\{,\})[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+))";

// Numbers are normalised as text, since a double cannot distinguish long numbers that are close together.
std::string normalise_number(std::string_view written) {
  std::string digits;
  std::ranges::copy_if(written, std::back_inserter(digits), [](char c) { return c == '.' || (c >= '0' && c <= '9'); });
  if (digits.find('.') != std::string::npos) digits.erase(digits.find_last_not_of('0') + 1);
  if (digits.ends_with('.')) digits.pop_back();
  digits.erase(0, digits.find_first_not_of('0'));
  const bool negative = written.starts_with('-') || written.starts_with("\u2212");
  return (negative && !digits.empty() ? "-0" : "0") + digits;
}

// Returns the position after the last #### or \boxed{. Markdown headings do not count: they have words after the ####,
// or a number and then words.
std::optional<size_t> after_last_marker(std::string_view text) {
  static const text::tokenizer::Regex marker(R"(####(?=\s*[-\x{2212}\p{Sc}.0-9])(?! *[0-9]+[.)] +\S)|\\boxed\{)");
  std::vector<text::ByteRange> markers;
  marker.find_all(text, markers);
  return markers.empty() ? std::nullopt : std::optional<size_t>(markers.back().end);
}

// For example, the 2 in 1/2 is not an answer.
bool is_in_expression(std::string_view before, std::string_view after) {
  static const text::tokenizer::Regex opens(R"((?:frac\{?|\}\{|sqrt[{(]?|\^\{?|[0-9]/|[0-9][eE][-+]?)\z)");
  static const text::tokenizer::Regex goes_on(
      R"(\A(?:/[0-9]|\^(?!\{?\\circ)| ?\\(?:pi|sqrt|[dt]?frac)|[eE][-+]?[0-9]))");
  return opens.found_in(before) || goes_on.found_in(after);
}

// The 3 in \boxed{3x+1} or \boxed{(3, 4)} is not an answer, but the 3 in \boxed{x = 3} or \boxed{3 \text{ cm}} is.
bool stands_alone_in_box(std::string_view before, std::string_view after) {
  static const text::tokenizer::Regex is_leader(R"((?:\A|[=:{}]|\\approx)(?:\s|\\[ ,;!])*\z)");
  static const text::tokenizer::Regex ends(
      R"(\A(?:[\s%$.\x{b0}]|\\[ ,;!%])*(?:\}|\^\{?\\circ|\\(?:text|mathrm|mbox)\{(?!\s*(?:or|and)\b)|(?<=\s)(?!or\b|and\b)\pL{2}|\z))");
  return is_leader.found_in(before) && ends.found_in(after);
}

// Returns the contents of a box. `text` starts just after its opening brace.
std::string_view inside_box(std::string_view text) {
  int depth = 1;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '{') ++depth;
    if (text[i] == '}' && --depth == 0) return text.substr(0, i);
  }
  return text;
}

// Returns the number if it has nothing around it but LaTeX markup, a percent or degree sign, or a full stop.
std::optional<std::string> sole_number(std::string_view text) {
  static const text::tokenizer::Regex whole(std::string(R"(\A(?:[\s${]|\\\(|\\(?:text|textbf|mathbf|mathrm)\{)*)") +
                                            kNumber + R"((?:[\s$}%\x{b0}]|\\[%)]|\^\{?\\circ)*\.?\s*\z)");
  return whole.found_in(text) ? final_number(text) : std::nullopt;
}

}  // namespace

std::optional<std::string> reference_number(std::string_view text) {
  const std::optional<size_t> marked = after_last_marker(text);
  if (!marked) return sole_number(text);
  if (text[*marked - 1] == '#') {
    const size_t line = text.find_first_not_of(" \t\r\n", *marked);
    return sole_number(text.substr(line, text.find('\n', line) - line));
  }
  // Boxes that differ are several answers, so there is no single reference.
  constexpr std::string_view kBox = "\\boxed{";
  std::optional<std::string> number = sole_number(inside_box(text.substr(*marked)));
  for (size_t box = text.find(kBox); box != std::string_view::npos; box = text.find(kBox, box + 1)) {
    if (sole_number(inside_box(text.substr(box + kBox.size()))) != number) return std::nullopt;
  }
  return number;
}

std::optional<std::string> final_number(std::string_view text) {
  static const text::tokenizer::Regex pattern(kNumber);
  const std::optional<size_t> marked = after_last_marker(text);
  const bool is_boxed = marked && text[*marked - 1] == '{';
  text.remove_prefix(marked.value_or(0));
  std::vector<text::ByteRange> numbers;
  pattern.find_all(text, numbers);
  if (numbers.empty()) return std::nullopt;
  const auto [begin, end] = marked ? numbers.front() : numbers.back();
  if (is_in_expression(text.substr(0, begin), text.substr(end))) return std::nullopt;
  if (is_boxed && !stands_alone_in_box(text.substr(0, begin), text.substr(end))) return std::nullopt;
  return normalise_number(text.substr(begin, end - begin));
}

}  // namespace braid::train
