#include "data/dataset.h"

#include <algorithm>
#include <utility>

#include <fmt/ranges.h>

#include "core/error.h"
#include "core/hash.h"

namespace braid {
namespace {

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace

int64_t Sample::label_count() const {
  if (labels.empty()) return 0;
  return std::ranges::count_if(labels.subspan(1), [](int32_t label) { return label != kNoLabel; });
}

void Dataset::add(Sample sample, std::string origin, std::string fields) {
  expect(sample.tokens.size() == sample.labels.size(), "a sample has as many labels as tokens");
  expect(sample.label_count() > 0 || !fields.empty(), "a sample trains something, or is a prompt");
  tokens_.insert(tokens_.end(), sample.tokens.begin(), sample.tokens.end());
  labels_.insert(labels_.end(), sample.labels.begin(), sample.labels.end());
  starts_.push_back(std::ssize(tokens_));
  origins_.push_back(std::move(origin));
  fields_.push_back(std::move(fields));
}

std::vector<int64_t> Dataset::rows_of(std::span<const int64_t> groups) const {
  std::vector<int64_t> rows;
  for (const int64_t group : groups) {
    for (int64_t member = 0; member < grouping_.size; ++member) rows.push_back(group * grouping_.size + member);
  }
  return rows;
}

Json Dataset::fields(int64_t index) const {
  return Json::parse(fields_[index]);
}

Sample Dataset::operator[](int64_t index) const {
  const int64_t start = starts_[index];
  const int64_t length = starts_[index + 1] - start;
  return {std::span(tokens_).subspan(start, length), std::span(labels_).subspan(start, length)};
}

int64_t Dataset::memory_bytes() const {
  size_t bytes = 2 * tokens_.size() * sizeof(int32_t) + starts_.size() * sizeof(int64_t);
  for (int64_t row = 0; row < size(); ++row)
    bytes += 2 * sizeof(std::string) + origins_[row].size() + fields_[row].size();
  return static_cast<int64_t>(bytes);
}

std::string Dataset::fingerprint() const {
  Hash hash;
  hash.add_numbers(std::span(starts_)).add_numbers(std::span(tokens_)).add_numbers(std::span(labels_));
  for (const std::string& fields : fields_) hash.add(fields);
  return hash.hex();
}

std::string DataReport::summary(const Dataset& dataset) const {
  int64_t tokens = 0;
  int64_t labels = 0;
  int64_t longest = 0;
  for (int64_t index = 0; index < dataset.size(); ++index) {
    const Sample sample = dataset[index];
    tokens += std::ssize(sample.tokens);
    labels += sample.label_count();
    longest = std::max(longest, std::ssize(sample.tokens));
  }
  if (prompts_too_long > 0 || (labels == 0 && tokens > 0)) {
    return fmt::format("{} read, {} kept, {} dropped as longer than max_length; {}, {} in the longest prompt{}",
                       counted(rows_read, "row"), dataset.size(), prompts_too_long, counted(tokens, "token"), longest,
                       plain_prompts == 0 ? ""
                                          : "\nA prompt that is a string is continued as plain text, as in TRL. A "
                                            "question, or messages, get the chat template");
  }
  std::string text =
      fmt::format("{} read, {} kept, {} truncated, {} dropped with no label; {}, {} trained, {} in the longest row",
                  counted(rows_read, dataset.grouping().size > 1 ? "pair" : "row"), dataset.groups(), rows_truncated,
                  rows_without_labels, counted(tokens, "token"), labels, longest);
  if (turns_with_reasoning_removed > 0) {
    text += fmt::format("\nThe chat template removed the reasoning of {}",
                        counted(turns_with_reasoning_removed, "earlier turn"));
  }
  if (plain_prompts > 0)
    text += fmt::format("\nAs in TRL, {} of plain strings got no chat template", counted(plain_prompts, "pair"));
  if (identical_pairs > 0)
    text += fmt::format("\nThe two sides are the same, and teach nothing, in {}", counted(identical_pairs, "pair"));
  if (!unusual_roles.empty()) {
    text += fmt::format("\nTurns with these roles are not taken as answers: {}", unusual_roles);
  }
  return text;
}

}  // namespace braid
