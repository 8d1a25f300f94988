#include "data/packing/mismatch.h"

#include <algorithm>

#include "base/specs/image_tokens.h"

namespace braid::data {
namespace {

// The first token is never scored, so it always belongs to the prompt.
int64_t prompt_length(Sample sample) {
  const auto is_scored = [](int32_t label) { return label != kNoLabel; };
  return std::ranges::find_if(sample.labels.subspan(1), is_scored) - sample.labels.begin();
}

}  // namespace

Dataset mismatched_rows(const Dataset& dataset, std::span<const int64_t> rows, int64_t max_length) {
  Dataset mismatched;
  for (size_t index = 0; index < rows.size(); ++index) {
    const Sample own = dataset[rows[index]];
    const StoredRow other = dataset.row(index > 0 ? rows[index - 1] : rows.back());
    const auto joined = [&](std::span<const int32_t> Sample::* part) {
      std::vector<int32_t> ids;
      for (const std::span<const int32_t> piece :
           {(own.*part).first(prompt_length(own)), (other.sample.*part).subspan(prompt_length(other.sample)),
            other.feedback.cut_off.*part})
        ids.insert(ids.end(), piece.begin(), piece.end());
      return ids;
    };
    const std::vector<int32_t> tokens = joined(&Sample::tokens);
    const std::vector<int32_t> labels = joined(&Sample::labels);
    const int64_t length = before_divided_image(tokens, std::min(std::ssize(tokens), max_length));
    mismatched.add({.sample = {std::span(tokens).first(length), std::span(labels).first(length)}});
  }
  return mismatched;
}

int64_t longest_mismatched_row(const Dataset& dataset, int64_t max_length) {
  int64_t longest_prompt = 0;
  int64_t longest_completion = 0;
  for (int64_t index = 0; index < dataset.size(); ++index) {
    const StoredRow row = dataset.row(index);
    const int64_t prompt = prompt_length(row.sample);
    const int64_t completion = std::ssize(row.sample.tokens) + std::ssize(row.feedback.cut_off.tokens) - prompt;
    longest_prompt = std::max(longest_prompt, prompt);
    longest_completion = std::max(longest_completion, completion);
  }
  return std::min(longest_prompt + longest_completion, max_length);
}

}  // namespace braid::data
