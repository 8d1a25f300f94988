#include "data/formats/long_rows.h"

#include <algorithm>

#include "data/dataset.h"

namespace braid::data {
namespace {

int64_t labels_in(std::span<const LabelledTokens> sequences) {
  int64_t count = 0;
  for (const LabelledTokens& sequence : sequences) count += Sample{sequence.tokens, sequence.labels}.label_count();
  return count;
}

}  // namespace

std::vector<LabelledTokens> split_into_chunks(const LabelledTokens& text, std::span<const int32_t> prefix,
                                              int64_t max_length) {
  if (std::ssize(prefix) + 2 > max_length) prefix = {};
  std::vector<LabelledTokens> chunks;
  for (int64_t begin = 0; begin < std::ssize(text.tokens);) {
    LabelledTokens& chunk = chunks.emplace_back();
    if (begin > 0) {
      chunk.tokens.assign(prefix.begin(), prefix.end());
      chunk.tokens.push_back(text.tokens[begin - 1]);
      chunk.labels.assign(chunk.tokens.size(), kNoLabel);
    }
    const int64_t end = std::min(std::ssize(text.tokens), begin + max_length - std::ssize(chunk.tokens));
    chunk.tokens.insert(chunk.tokens.end(), text.tokens.begin() + begin, text.tokens.begin() + end);
    chunk.labels.insert(chunk.labels.end(), text.labels.begin() + begin, text.labels.begin() + end);
    begin = end;
  }
  return chunks;
}

std::vector<LabelledTokens> cut_to_length(std::vector<LabelledTokens> sequences, const DataRequest& request,
                                          DataReport& report) {
  const int64_t labels_before = labels_in(sequences);
  const auto is_long = [&](const LabelledTokens& sequence) { return std::ssize(sequence.tokens) > request.max_length; };
  // A row that has no label at its full length is dropped for that, and max_length is not to blame.
  const bool has_long = labels_before > 0 && std::ranges::any_of(sequences, is_long);
  const bool sides_differ = request.kind == RowKind::pair && sequences[0].tokens != sequences[1].tokens;
  if (has_long && request.drop_long_rows) {
    report.rows_too_long = 1;
    report.labels_cut = labels_before;
    return {};
  }
  for (LabelledTokens& sequence : sequences) {
    if (!is_long(sequence)) continue;
    sequence.tokens.resize(before_divided_image(sequence.tokens, request.max_length));
    sequence.labels.resize(sequence.tokens.size());
  }
  const size_t emptied =
      std::erase_if(sequences, [](const LabelledTokens& sequence) { return labels_in({&sequence, 1}) == 0; });
  if (emptied > 0 && request.kind == RowKind::pair) sequences.clear();
  if (sequences.empty()) {
    report.rows_without_labels = 1;
  } else if (sides_differ && sequences[0].tokens == sequences[1].tokens) {
    report.pairs_same_once_cut = 1;
    sequences.clear();
  }
  if (has_long) {
    report.rows_truncated = 1;
    report.labels_cut = labels_before - labels_in(sequences);
  }
  return sequences;
}

}  // namespace braid::data
