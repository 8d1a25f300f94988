#include "model/gguf/tokenizer_kind.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "text/jinja/strings.h"

namespace braid::gguf {
namespace {

using text::tokenizer::Part;

constexpr std::string_view kSpaceMark = "▁";
const std::string kByteLevelPattern = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
const std::string kDigitPattern = R"(\p{N})";

struct KnownSplitting {
  std::string name;
  std::vector<std::string> patterns;  // as tokenizer.json has them, in order
  bool ignores_merges = false;
};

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

std::vector<Part> steps_of(const Part& file, std::string_view stage, std::string_view list) {
  const std::optional<Part> part = file.find(stage);
  return part ? part->steps(list) : std::vector<Part>();
}

[[noreturn]] void refuse_step(const Part& step) {
  step.refuse(fmt::format("llama.cpp has no match for this {}, and would give other ids", step.type()));
}

std::string pattern_of(const Part& step, bool is_only_split) {
  if (step.type() == "Digits" && step.flag("individual_digits", false)) return kDigitPattern;
  if (step.type() != "Split" || !step["pattern"].find("Regex")) refuse_step(step);
  // Keeping only the matches is the same as isolating them, if the pattern matches all text.
  const bool keeps_matches = step["behavior"].text() == "Removed" && step.flag("invert", false) && is_only_split;
  if (step["behavior"].text() != "Isolated" && !keeps_matches) refuse_step(step);
  // Some files have literal line breaks in the pattern, and others have their escapes.
  return text::jinja::replace(text::jinja::replace(step["pattern"]["Regex"].text(), "\r", "\\r", -1), "\n", "\\n", -1);
}

TokenizerKind byte_level_kind(const Part& file, const std::vector<Part>& steps) {
  std::vector<std::string> patterns;
  for (size_t i = 0; i + 1 < steps.size(); ++i)
    patterns.push_back(pattern_of(steps[i], steps.size() == 2 && !steps.back().flag("use_regex", true)));
  if (steps.back().flag("add_prefix_space", true)) steps.back().refuse("llama.cpp has no match for add_prefix_space");
  if (steps.back().flag("use_regex", true)) patterns.push_back(kByteLevelPattern);

  const bool ignores_merges = file["model"].flag("ignore_merges", false);
  bool splits_alike = false;
  for (const KnownSplitting& known : known_splittings()) {
    if (known.patterns != patterns) continue;
    if (known.ignores_merges == ignores_merges) return {.splitting = known.name};
    splits_alike = true;
  }
  if (splits_alike)
    file["model"].refuse(
        fmt::format("with this pre_tokenizer, llama.cpp needs ignore_merges to be {}", !ignores_merges));
  file["pre_tokenizer"].refuse("it splits text in none of the ways that Braid knows llama.cpp to have");
}

bool marks_spaces(const Part& step) {
  return step.type() == "Replace" && step["pattern"].json() == nlohmann::json{{"String", " "}} &&
         step["content"].text() == kSpaceMark;
}

TokenizerKind sentencepiece_kind(const Part& file, const std::vector<Part>& normalizers,
                                 const std::vector<Part>& steps) {
  TokenizerKind kind;
  bool marked = false;
  for (const Part& step : normalizers) {
    if (marks_spaces(step)) {
      marked = true;
    } else if (step.type() == "Prepend" && step["prepend"].text() == kSpaceMark && !kind.prepends_space) {
      kind.prepends_space = true;
    } else {
      refuse_step(step);
    }
  }
  for (const Part& step : steps) {
    // Gemma's file splits at spaces, of which the normalizer has left none.
    const bool splits_at_spaces = step.type() == "Split" && step["pattern"].json() == nlohmann::json{{"String", " "}};
    if (marked && splits_at_spaces && !step.flag("invert", false)) continue;
    if (step.type() != "Metaspace" || step["replacement"].text() != kSpaceMark || kind.metaspace) refuse_step(step);
    if (step.flag("split", true)) step.refuse("llama.cpp has no match for a Metaspace that splits");
    kind.metaspace = text::tokenizer::Metaspace(step).prepend;
  }
  if (!marked && !kind.metaspace) file.refuse("llama.cpp needs a ByteLevel pre_tokenizer, or spaces written as ▁");
  const Part model = file["model"];
  if (!model.flag("byte_fallback", false)) model.refuse("where spaces are written as ▁, llama.cpp needs byte_fallback");
  if (model.flag("ignore_merges", false)) model.refuse("where spaces are written as ▁, llama.cpp has no ignore_merges");
  return kind;
}

}  // namespace

TokenizerKind tokenizer_kind(const Part& file) {
  std::vector<Part> normalizers = steps_of(file, "normalizer", "normalizers");
  // Nearly all text is already in NFC, so this normalizer is no reason to refuse the export.
  if (std::erase_if(normalizers, [](const Part& step) { return step.type() == "NFC"; }) > 0)
    log::note("llama.cpp does not normalise to NFC, so it gives other ids for text with decomposed accents.");
  const std::vector<Part> steps = steps_of(file, "pre_tokenizer", "pretokenizers");
  if (steps.empty() || steps.back().type() != "ByteLevel") return sentencepiece_kind(file, normalizers, steps);
  if (!normalizers.empty()) refuse_step(normalizers.front());
  TokenizerKind kind = byte_level_kind(file, steps);
  if (kind.splitting == "tekken" || kind.splitting == "gpt-4o")
    log::note("llama.cpp gives other ids for words with combining marks, or with capitals outside ASCII inside them.");
  return kind;
}

}  // namespace braid::gguf
