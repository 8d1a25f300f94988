#include "model/gguf/file/token_rules.h"

#include <fmt/format.h>

namespace braid::gguf {

std::vector<KnownSplitting> known_splittings() {
  const std::string spaces = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto with_numbers = [&](std::string_view numbers) {
    return fmt::format(R"({}|{}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{})",
                       R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+)", numbers, spaces);
  };
  const std::string three_digits = R"(\p{N}{1,3})";
  // Words are split where their case changes, and may end in `suffix`.
  const auto by_case = [&](std::string_view suffix, std::string_view numbers) {
    return fmt::format(R"({0}{1}*{2}+{3}|{0}{1}+{2}*{3}|{4}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{5})",
                       R"([^\r\n\p{L}\p{N}]?)", R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])",
                       suffix, numbers, spaces);
  };
  const std::string by_punctuation = R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|)"
                                     R"([^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|)";
  const std::string with_marks = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}|)"
                                 R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|)";
  return {{"gpt-2", {kByteLevelPattern}},
          {"smollm", {kDigitPattern, kByteLevelPattern}},
          {"llama-bpe", {with_numbers(three_digits)}, true},
          {"dbrx", {with_numbers(three_digits)}},
          {"qwen2", {with_numbers(kDigitPattern)}},
          {"qwen35", {with_marks + spaces}},
          {"tekken", {by_case("", kDigitPattern)}, true},
          {"gpt-4o", {by_case("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", three_digits)}},
          {"deepseek-v3", {three_digits, "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+", by_punctuation + spaces}}};
}

}  // namespace braid::gguf
