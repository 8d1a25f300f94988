#include "data/dataset.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/hash.h"
#include "data/row_stream.h"
#include "data/token_file.h"

namespace braid::data {

int64_t Sample::label_count() const {
  if (labels.empty()) return 0;
  return std::ranges::count_if(labels.subspan(1), [](int32_t label) { return label != kNoLabel; });
}

Dataset::Dataset(Grouping grouping, std::shared_ptr<const Inputs> inputs, std::shared_ptr<const TokenFile> file)
    : grouping_(grouping), inputs_(std::move(inputs)), file_(std::move(file)) {
  for (int64_t index = 0; index < size(); ++index) note_group_of(index, row(index).continues);
}

// Updates group_starts_. It must be called for the rows in order.
void Dataset::note_group_of(int64_t index, bool continues) {
  if (continues && group_starts_.empty()) {
    expect(index > 0 && grouping_.size == 1, "only a row that stands alone is continued");
    group_starts_.resize(index);
    std::iota(group_starts_.begin(), group_starts_.end(), 0);
  } else if (!continues && !group_starts_.empty()) {
    group_starts_.push_back(index);
  }
}

int64_t Dataset::first_row_of(int64_t group) const {
  if (group_starts_.empty()) return group * grouping_.size;
  return group < groups() ? group_starts_[group] : size();
}

void Dataset::add(const StoredRow& row) {
  const auto [tokens, labels] = row.sample;
  expect(!file_, "rows are added only to a dataset in memory");
  if (tokens.size() != labels.size())
    throw InputError("row {} has {} tokens and {} labels", size(), tokens.size(), labels.size());
  if (tokens.empty() || (row.sample.label_count() == 0 && row.fields.empty()))
    throw InputError("row {} has no label after its first token", size());
  expect(row.feedback.is_desirable && row.feedback.cut_off.tokens.empty(), "a sample in memory has no feedback");
  own_.push_back({.tokens = {tokens.begin(), tokens.end()},
                  .labels = {labels.begin(), labels.end()},
                  .fields = std::string(row.fields),
                  .file = row.file,
                  .line = row.line,
                  .continues = row.continues});
  note_group_of(size() - 1, row.continues);
}

Dataset Dataset::pick(std::vector<int64_t> rows, Grouping grouping) const {
  Dataset picked(grouping, inputs_);
  if (!file_) {
    for (const int64_t index : rows) picked.add(row(index));
    return picked;
  }
  for (int64_t position = 0; int64_t& index : rows) {
    if (!group_starts_.empty()) picked.note_group_of(position, !std::ranges::binary_search(group_starts_, index));
    if (picked_) index = (*picked_)[index];
    ++position;
  }
  picked.file_ = file_;
  picked.picked_ = std::move(rows);
  return picked;
}

Dataset Dataset::unpaired() const {
  constexpr int64_t kGroupsInBlock = 1000;
  std::vector<int64_t> rows(size());
  std::iota(rows.begin(), rows.end(), 0);
  for (int64_t group = 0; group < groups(); group += kGroupsInBlock) {
    const int64_t end = std::min(group + kGroupsInBlock, groups());
    std::stable_partition(rows.begin() + first_row_of(group), rows.begin() + first_row_of(end),
                          [&](int64_t index) { return !row(index).continues; });
  }
  Dataset separate = pick(std::move(rows), {});
  separate.group_starts_.clear();
  return separate;
}

Dataset Dataset::desirable_rows() const {
  std::vector<int64_t> rows;
  for (int64_t index = 0; index < size(); ++index) {
    if (row(index).feedback.is_desirable) rows.push_back(index);
  }
  return pick(std::move(rows), {});
}

int64_t Dataset::size() const {
  if (picked_) return std::ssize(*picked_);
  return file_ ? file_->rows() : std::ssize(own_);
}

std::vector<int64_t> Dataset::rows_of(std::span<const int64_t> groups) const {
  std::vector<int64_t> rows;
  for (const int64_t group : groups) {
    for (int64_t index = first_row_of(group); index < first_row_of(group + 1); ++index) rows.push_back(index);
  }
  return rows;
}

StoredRow Dataset::row(int64_t index) const {
  if (file_) return file_->row(picked_ ? (*picked_)[index] : index);
  const OwnRow& own = own_[index];
  return {.sample = {own.tokens, own.labels},
          .fields = own.fields,
          .file = own.file,
          .line = own.line,
          .continues = own.continues};
}

std::string Dataset::origin(int64_t index) const {
  const StoredRow stored = row(index);
  return inputs_ ? inputs_->origin(stored.file, stored.line) : "";
}

std::span<const std::string> Dataset::sources() const {
  return inputs_ ? inputs_->sources : std::span<const std::string>();
}

int Dataset::source_of(int64_t index) const {
  return inputs_->source_of_file[row(index).file];
}

std::vector<std::vector<int64_t>> Dataset::groups_by_source() const {
  std::vector<std::vector<int64_t>> found(sources().size());
  for (int64_t group = 0; group < groups(); ++group) found[source_of(first_row_of(group))].push_back(group);
  return found;
}

int64_t Dataset::memory_bytes() const {
  // This includes one index a row for the epoch's shuffled order.
  size_t bytes = (file_ ? file_->resident_bytes() : 0) + (picked_ ? 2 : 1) * size() * sizeof(int64_t);
  bytes += group_starts_.size() * sizeof(int64_t);
  for (const OwnRow& own : own_) bytes += sizeof(own) + 2 * own.tokens.size() * sizeof(int32_t) + own.fields.size();
  return static_cast<int64_t>(bytes);
}

// Checkpoints store the fingerprint, so the hashed bytes and their order must not change.
std::string Dataset::fingerprint() const {
  Hash hash;
  int64_t start = 0;
  const auto add_start = [&] { hash.add_numbers<int64_t>({&start, 1}); };
  for (int64_t index = 0; index < size(); ++index) {
    add_start();
    start += std::ssize(row(index).sample.tokens);
  }
  add_start();
  for (int64_t index = 0; index < size(); ++index) hash.add_numbers(row(index).sample.tokens);
  for (int64_t index = 0; index < size(); ++index) hash.add_numbers(row(index).sample.labels);
  for (int64_t index = 0; index < size(); ++index) hash.add(row(index).fields);
  for (int64_t index = 0; index < size(); ++index) {
    const auto [is_desirable, cut_off] = row(index).feedback;
    if (is_desirable && cut_off.tokens.empty()) continue;
    hash.add_numbers<int64_t>({&index, 1}).add(is_desirable ? "desirable" : "undesirable");
    hash.add_numbers(cut_off.tokens).add_numbers(cut_off.labels);
  }
  return hash.hex();
}

}  // namespace braid::data
