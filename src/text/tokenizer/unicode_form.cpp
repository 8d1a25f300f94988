#include "text/tokenizer/unicode_form.h"

#include <algorithm>
#include <array>
#include <span>

#include <utf8proc.h>

namespace braid::text::tokenizer {
namespace {

int combining_class(int32_t code) {
  return utf8proc_get_property(code)->combining_class;
}

// Only combining marks and Hangul vowels and finals reorder or compose with the preceding character.
bool starts_cluster(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category != UTF8PROC_CATEGORY_MN && category != UTF8PROC_CATEGORY_MC && (code < 0x1161 || code > 0x11C2);
}

// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(std::vector<int32_t>& codes) {
  const auto is_starter = [](int32_t code) { return combining_class(code) == 0; };
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if_not(run, codes.end(), is_starter);
    const auto run_end = std::find_if(run, codes.end(), is_starter);
    if (run_end - run > 1) std::ranges::stable_sort(run, run_end, {}, combining_class);
    run = run_end;
  }
}

std::string normalize_cluster(std::vector<int32_t>& codes, UnicodeForm form) {
  order_marks(codes);
  if (form.composed) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes), options));
  }
  std::string text;
  for (const int32_t code : codes) append_character(text, code);
  return text;
}

}  // namespace

AlignedText to_form(const AlignedText& input, UnicodeForm form) {
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (form.compatibility ? UTF8PROC_COMPAT : 0));
  const std::string_view text = input.text();
  AlignedText output;
  output.reserve(text.size());
  size_t copied = 0;
  size_t cluster_begin = 0;
  std::vector<int32_t> cluster;

  const auto end_cluster = [&](size_t end) {
    const ByteRange range{cluster_begin, end};
    // A one-byte cluster is ASCII, which no normalisation form changes.
    if (end - range.begin > 1) {
      const std::string normalized = normalize_cluster(cluster, form);
      if (normalized != slice(text, range)) {
        output.copy(input, {copied, range.begin});
        output.append(normalized, input.origin(range));
        copied = end;
      }
    }
    cluster.clear();
    cluster_begin = end;
  };

  std::array<int32_t, 18> parts{};  // U+FDFA has the longest decomposition
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = character_at(text, at);
    parts[0] = code;
    const size_t count = size == 1 ? 1 : utf8proc_decompose_char(code, parts.data(), parts.size(), options, nullptr);
    if (size == 1 || starts_cluster(parts[0])) end_cluster(at);
    for (const int32_t part : std::span(parts).first(count)) cluster.push_back(part);
    at += size;
  }
  end_cluster(text.size());
  output.copy(input, {copied, text.size()});
  return output;
}

}  // namespace braid::text::tokenizer
