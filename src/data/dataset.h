#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"

namespace braid::data {

struct Inputs;
class TokenFile;

constexpr int32_t kNoLabel = -100;

// One row as the model sees it. Labels are unshifted: labels[i] is predicted from the tokens before i, so labels[0]
// is never trained.
struct Sample {
  std::span<const int32_t> tokens;
  std::span<const int32_t> labels;

  int64_t label_count() const;  // not counting labels[0]
};

// What an unpaired row has besides its sample. Rows of other kinds have the defaults.
struct Feedback {
  bool is_desirable = true;
  // The end of the completion that max_length has cut off. It may fit again after another row's prompt.
  Sample cut_off{};
};

struct StoredRow {
  Sample sample;
  std::string_view fields{};  // the original row as JSON, kept only if a reward needs it
  std::string_view images{};  // a JSON list that describes the original row's images; only its first sequence has it
  int file = 0;
  int64_t line = 0;
  bool continues = false;  // whether this is a further sequence of the same chat or pair as the previous row
  Feedback feedback{};
};

// Each `size` consecutive rows share a prompt: the two sides of a preference pair, or a rollout's completions.
struct Grouping {
  int64_t size = 1;
  bool divisible = false;  // whether a group may be split between micro-batches
};

// Tokenized rows, either selected from a token file or held in memory. Each has at least one label, unless it is a
// prompt. A group counts once toward the batch size: it is `Grouping::size` rows, or all sequences of one chat.
class Dataset {
 public:
  Dataset() = default;
  explicit Dataset(Grouping grouping, std::shared_ptr<const Inputs> inputs = nullptr,
                   std::shared_ptr<const TokenFile> file = nullptr);

  // Appends a row. Only for an in-memory dataset, which holds no feedback.
  void add(const StoredRow& row);
  // Returns a dataset of these rows, in this order. A row may be repeated.
  Dataset pick(std::vector<int64_t> rows, Grouping grouping) const;
  Dataset pick_groups(std::span<const int64_t> groups) const { return pick(rows_of(groups), grouping_); }

  // For rows of the unpaired kind: makes each side of a preference pair a group of its own. As in TRL, the chosen
  // sides of a thousand pairs come before their rejected sides, so that neighbours have different prompts.
  Dataset unpaired() const;
  Dataset desirable_rows() const;

  Grouping grouping() const { return grouping_; }
  int64_t size() const;
  int64_t groups() const { return group_starts_.empty() ? size() / grouping_.size : std::ssize(group_starts_); }
  std::vector<int64_t> rows_of(std::span<const int64_t> groups) const;

  StoredRow row(int64_t index) const;
  Sample operator[](int64_t index) const { return row(index).sample; }
  Json fields(int64_t index) const { return Json::parse(row(index).fields); }

  // Null if the rows came from no file. Such rows have no origin.
  const std::shared_ptr<const Inputs>& inputs() const { return inputs_; }
  std::string origin(int64_t index) const;  // FILE:LINE
  std::span<const std::string> sources() const;
  int source_of(int64_t index) const;
  std::vector<std::vector<int64_t>> groups_by_source() const;

  // An upper bound on what the dataset adds to the resident set.
  int64_t memory_bytes() const;

  // Changes when any token, label, field or row boundary does.
  std::string fingerprint() const;

 private:
  struct OwnRow {
    std::vector<int32_t> tokens;
    std::vector<int32_t> labels;
    std::string fields;
    int file;
    int64_t line;
    bool continues;
  };

  int64_t first_row_of(int64_t group) const;
  void note_group_of(int64_t index, bool continues);

  Grouping grouping_;
  std::shared_ptr<const Inputs> inputs_;
  std::shared_ptr<const TokenFile> file_;
  std::optional<std::vector<int64_t>> picked_;  // indices of the selected rows in the file
  std::vector<OwnRow> own_;
  std::vector<int64_t> group_starts_;  // empty while no row continues another
};

}  // namespace braid::data
