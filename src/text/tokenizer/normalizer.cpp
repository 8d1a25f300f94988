#include "text/tokenizer/normalizer.h"

#include <string>

#include "text/tokenizer/unicode_form.h"

namespace braid::text::tokenizer {
namespace {

AlignedText prepend(const AlignedText& input, std::string_view prefix) {
  AlignedText output;
  if (input.size() == 0) return output;
  output.append(prefix, input.origin({0, 1}));
  output.copy(input, {0, input.size()});
  return output;
}

Normalizer::Step read_normalizer_step(const Part& part) {
  const std::string& type = part.type();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const UnicodeForm form{.composed = type.ends_with('C'), .compatibility = type.starts_with("NFK")};
    return [form](const AlignedText& text) { return to_form(text, form); };
  }
  if (type == "Prepend") {
    return [prefix = part["prepend"].text()](const AlignedText& text) { return prepend(text, prefix); };
  }
  if (type == "Replace") {
    return [pattern = Regex(part["pattern"]), content = part["content"].text()](const AlignedText& text) {
      return replace_all(text, pattern, content);
    };
  }
  part.refuse_type("NFC, NFD, NFKC, NFKD, Prepend, Replace, Sequence");
}

}  // namespace

Normalizer::Normalizer(const std::optional<Part>& part) {
  if (!part) return;
  for (const Part& step : part->steps("normalizers"))
    steps_.push_back({read_normalizer_step(step), step.type() == "Prepend"});
}

AlignedText Normalizer::normalize(std::string_view original, ByteRange range, bool continues) const {
  AlignedText text(original, range);
  for (const TaggedStep& step : steps_) {
    if (!continues || !step.prepends) text = step.run(text);
  }
  return text;
}

AlignedText replace_all(const AlignedText& input, const Regex& pattern, std::string_view content) {
  std::vector<ByteRange> matches;
  pattern.find_all(input.text(), matches);
  AlignedText output;
  output.reserve(input.size() + matches.size() * content.size());
  size_t done = 0;
  for (const ByteRange match : matches) {
    output.copy(input, {done, match.begin});
    // The replacement of an empty match takes its offsets from a neighbouring character.
    const size_t before = match.end == 0 ? 0 : match.end - 1;
    output.append(content, input.origin(match.begin < match.end ? match : ByteRange{before, before + 1}));
    done = match.end;
  }
  output.copy(input, {done, input.size()});
  return output;
}

}  // namespace braid::text::tokenizer
