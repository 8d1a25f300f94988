#pragma once

#include "data/data_request.h"
#include "data/dataset.h"
#include "text/text_format.h"

namespace braid::train {

// A sequence of tokens, with the weight of each of its labels in the loss.
struct WeightedSequence {
  std::vector<int32_t> tokens;
  std::vector<int32_t> labels;
  std::vector<double> weights{};

  data::Sample sample() const { return {tokens, labels}; }
};

// The sequences of one row. A long text, or a chat whose history the template rewrites, has several. A row that is
// left with no label has none.
using WeightedRow = std::vector<WeightedSequence>;

struct RowsOfCall {
  std::vector<WeightedRow> rows;
  data::DataReport report;
};

// Tokenizes the rows of a session's calls, as `braid train` does those of a file.
class RowReader {
 public:
  // A sequence of more than `planned_length` tokens is kept, with a warning.
  RowReader(data::DataRequest request, std::optional<text::TextFormat> format, int64_t planned_length);

  // A bad row throws an InputError that starts with its index.
  RowsOfCall read(const Json& rows);
  // Applies the `columns` option and the templates to one row.
  Json with_columns(const Json& row, data::DataReport& report) const;

  const text::TextFormat* format() const { return format_ ? &*format_ : nullptr; }

 private:
  WeightedRow read_row(Json row, data::DataReport& report) const;
  void warn_of_changes(const WeightedRow& row, const data::DataReport& report, size_t index);
  void warn_once(const std::string& kind, const std::string& message);

  data::DataRequest request_;
  data::Columns columns_;
  std::optional<text::TextFormat> format_;
  int64_t planned_length_;
  std::set<std::string> warned_of_;
};

}  // namespace braid::train
