#include "data/sample_view.h"

#include <algorithm>

#include <fmt/ranges.h>

#include "base/specs/image_tokens.h"

namespace braid::data {
namespace {

std::string decode_tokens(std::span<const int32_t> tokens, const text::Tokenizer* tokenizer) {
  if (tokenizer == nullptr) return fmt::format("{}", fmt::join(tokens, " "));
  std::string text;
  int64_t done = 0;
  for (const ImageView& view : views_in(tokens)) {
    text += fmt::format("{}⟨{} image tokens⟩", tokenizer->decode(tokens.subspan(done, view.begin - done), false),
                        view.tokens());
    done = view.end();
  }
  return text + tokenizer->decode(tokens.subspan(done), false);
}

// Returns the offset in `whole` at which the text of `first_tokens` ends. Decoding a span alone would lose its leading
// space under SentencePiece, and break a character that two tokens share.
size_t end_of(std::span<const int32_t> first_tokens, std::string_view whole, const text::Tokenizer* tokenizer) {
  size_t end = std::ranges::mismatch(whole, decode_tokens(first_tokens, tokenizer)).in1 - whole.begin();
  while (end > 0 && end < whole.size() && (static_cast<unsigned char>(whole[end]) & 0xC0) == 0x80) --end;
  return end;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string shown;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    if (byte == 0xC2 && next >= 0x80 && next < 0xA0) {  // U+0080 to U+009F, which terminals obey too
      shown += fmt::format("\\x{:02x}", next);
      ++i;
    } else if ((byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7F) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += text[i];
    }
  }
  return shown;
}

std::string view_sample(Sample sample, const text::Tokenizer* tokenizer, bool colour) {
  const auto is_trained = [&](size_t i) { return i > 0 && sample.labels[i] != kNoLabel; };
  const std::string whole = decode_tokens(sample.tokens, tokenizer);
  std::string view;
  size_t shown = 0;
  for (size_t next = 1; next <= sample.tokens.size(); ++next) {
    const bool trained = is_trained(next - 1);
    if (next < sample.tokens.size() && is_trained(next) == trained) continue;
    const size_t end = std::max(shown, end_of(sample.tokens.first(next), whole, tokenizer));
    if (trained) view += colour ? "\x1b[30;42m" : "⟦";
    view += printable(std::string_view(whole).substr(shown, end - shown));
    if (trained) view += colour ? "\x1b[0m\x1b[K" : "⟧";
    shown = end;
  }
  return view;
}

}  // namespace braid::data
