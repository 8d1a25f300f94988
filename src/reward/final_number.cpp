#include "reward/final_number.h"

#include <algorithm>
#include <vector>

#include "text/tokenizer/regex.h"

namespace braid {

namespace {

// The dash of 16-3 is no sign, and commas count only between groups of three digits.
constexpr const char* kNumber =
    R"((?:(?<![\w)])[-\x{2212}] ?(?=\\?\p{Sc})|(?<![\w)])[-\x{2212}])?(?:\\?\p{Sc} ?)?)"
    R"((?:(?:[0-9]{1,3}(?:(?:,|\{,\})[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+))";

// As text, since a double would take long numbers for their neighbours.
std::string spelt_plainly(std::string_view written) {
  std::string digits;
  std::ranges::copy_if(written, std::back_inserter(digits), [](char c) { return c == '.' || (c >= '0' && c <= '9'); });
  if (digits.find('.') != std::string::npos) digits.erase(digits.find_last_not_of('0') + 1);
  if (digits.ends_with('.')) digits.pop_back();
  digits.erase(0, digits.find_first_not_of('0'));
  const bool negative = written.starts_with('-') || written.starts_with("\u2212");
  return (negative && !digits.empty() ? "-0" : "0") + digits;
}

}  // namespace

std::optional<std::string> final_number(std::string_view text) {
  static const tokenizer::Regex pattern(kNumber);
  size_t marked = text.rfind("####");
  if (marked == std::string_view::npos) marked = text.rfind("\\boxed{");
  if (marked != std::string_view::npos) text.remove_prefix(marked);
  std::vector<ByteRange> numbers;
  pattern.find_all(text, numbers);
  if (numbers.empty()) return std::nullopt;
  const auto [begin, end] = marked == std::string_view::npos ? numbers.back() : numbers.front();
  return spelt_plainly(text.substr(begin, end - begin));
}

}  // namespace braid
