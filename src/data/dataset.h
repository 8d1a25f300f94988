#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/files.h"
#include "core/json.h"

namespace braid {

struct TextFormat;

constexpr int32_t kNoLabel = -100;

// One row as the model sees it. Labels are unshifted: labels[i] is predicted from the tokens before i, so labels[0]
// is never trained.
struct Sample {
  std::span<const int32_t> tokens;
  std::span<const int32_t> labels;

  int64_t label_count() const;  // not counting labels[0]
};

// Runs of so many rows have the same prompt: a pair's two, or a rollout's completions.
struct Grouping {
  int64_t size = 1;
  bool divisible = false;  // between micro-batches
};

// Tokenized rows in file order. Each has at least one label, unless it is a prompt.
class Dataset {
 public:
  Dataset() = default;
  explicit Dataset(Grouping grouping) : grouping_(grouping) {}

  // `fields` is the file's row as JSON, where a reward will need that.
  void add(Sample sample, std::string origin, std::string fields = "");
  void add_from(const Dataset& other, int64_t row) { add(other[row], other.origin(row), other.fields_[row]); }

  Grouping grouping() const { return grouping_; }
  int64_t groups() const { return size() / grouping_.size; }
  std::vector<int64_t> rows_of(std::span<const int64_t> groups) const;
  Json fields(int64_t index) const;
  int64_t size() const { return static_cast<int64_t>(origins_.size()); }
  Sample operator[](int64_t index) const;
  const std::string& origin(int64_t index) const { return origins_[index]; }  // FILE:LINE

  int64_t memory_bytes() const;

  // Changes when any token, label, field or row boundary does.
  std::string fingerprint() const;

 private:
  Grouping grouping_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> labels_;
  std::vector<int64_t> starts_{0};
  std::vector<std::string> origins_;
  std::vector<std::string> fields_;
};

enum class TrainOn { assistant, last, all };

enum class RowKind { answer, pair, prompt };

struct DataRequest {
  std::vector<std::string> files;
  int64_t max_length = 0;
  int64_t max_samples = 0;  // rows to read; 0 for all
  int64_t vocab_size = 0;   // the model's: a larger id is a bad row
  TrainOn train_on = TrainOn::assistant;
  RowKind kind = RowKind::answer;
  bool keeps_fields = false;
};

struct DataReport {
  int64_t rows_read = 0;
  int64_t rows_truncated = 0;
  int64_t rows_without_labels = 0;  // dropped
  int64_t prompts_too_long = 0;     // likewise
  int64_t plain_prompts = 0;
  int64_t identical_pairs = 0;
  int64_t turns_with_reasoning_removed = 0;
  std::set<int32_t> stop_ids;           // the tokens that trained answers end with
  std::set<std::string> unusual_roles;  // rendered by the template, but perhaps a misspelt "assistant"

  // A line or two with every count, for the user.
  std::string summary(const Dataset& dataset) const;
};

struct LoadedData {
  Dataset dataset;
  DataReport report;
};

// `text` is null for a model with no tokenizer.json, which can take pre-tokenized rows only. A bad row is an InputError
// that names its file, line and field, and so is data that leaves no row to train on.
LoadedData load_data(const DataRequest& request, const TextFormat* text);
// The same, from the fields that a dataset has kept.
LoadedData load_again(const Dataset& kept, const DataRequest& request, const TextFormat* text);

}  // namespace braid
