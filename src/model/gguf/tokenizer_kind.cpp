#include "model/gguf/tokenizer_kind.h"

#include <nlohmann/json.hpp>

#include "base/log.h"
#include "model/gguf/file/token_rules.h"
#include "text/jinja/strings.h"

namespace braid::gguf {
namespace {

using text::tokenizer::Part;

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
