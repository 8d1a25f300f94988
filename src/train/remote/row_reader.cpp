#include "train/remote/row_reader.h"

#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "data/formats/tokenize_row.h"
#include "data/load_data.h"

namespace braid::train {
namespace {

double checked_weight(const Json& weight) {
  if (weight.is_number() && std::abs(weight.get<double>()) <= std::numeric_limits<float>::max()) return weight;
  throw InputError("field weights: each must be a finite number, not {}", excerpt(weight));
}

// `given` is null, one number for all labels, a list with a number for each label or, for a row that is `input_ids`,
// for each token. The two lists differ in length, since the first token is never a label.
std::vector<double> weights_of_labels(const Json& given, const WeightedRow& row, const Json& input_ids) {
  int64_t labels = 0;
  for (const WeightedSequence& sequence : row) labels += sequence.sample().label_count();
  if (!given.is_array()) return std::vector(labels, given.is_null() ? 1.0 : checked_weight(given));

  std::vector<double> weights;
  std::ranges::transform(given, std::back_inserter(weights), checked_weight);
  if (std::ssize(weights) == labels) return weights;
  if (!input_ids.is_array() || weights.size() != input_ids.size()) {
    throw InputError("field weights: it has {}, and the row has {}{}", log::counted(std::ssize(weights), "number"),
                     log::counted(labels, "label"),
                     input_ids.is_array() ? fmt::format(" and {} tokens", input_ids.size()) : "");
  }
  if (row.empty()) return {};
  if (row.size() > 1 || Json(row[0].tokens) != input_ids)
    throw InputError("field weights: it has a number for each token, but max_length or attention_mask removes some");
  std::vector<double> of_labels;
  for (size_t position = 1; position < weights.size(); ++position) {
    if (row[0].labels[position] != data::kNoLabel) of_labels.push_back(weights[position]);
  }
  return of_labels;
}

}  // namespace

RowReader::RowReader(data::DataRequest request, std::optional<text::TextFormat> format, int64_t planned_length)
    : request_(std::move(request)),
      columns_(request_.reading.columns, /*for_rewards=*/false, /*has_feedback=*/false),
      format_(std::move(format)),
      planned_length_(planned_length) {}

Json RowReader::with_columns(const Json& row, data::DataReport& report) const {
  return columns_.row_of(data::Record::of(0, data::Record::Kind::json, row), report.used_columns);
}

WeightedRow RowReader::read_row(Json row, data::DataReport& report) const {
  if (!row.is_object()) throw InputError("it must be a dict, not {}", excerpt(row));
  const Json given_weights = row.value("weights", Json());
  row.erase("weights");
  row = with_columns(row, report);
  const Json input_ids = given_weights.is_array() ? row.value("input_ids", Json()) : Json();

  WeightedRow sequences;
  data::tokenize_row(std::move(row), request_, format(), report, [&](const data::StoredRow& made) {
    if (!made.images.empty()) throw InputError("a Session takes only text; braid.train takes images");
    const auto& [tokens, labels] = made.sample;
    request_.length_limit.check(std::ssize(tokens), "it", "Set max_length, to cut longer rows");
    sequences.push_back({{tokens.begin(), tokens.end()}, {labels.begin(), labels.end()}});
  });
  const std::vector<double> weights = weights_of_labels(given_weights, sequences, input_ids);
  for (auto next = weights.begin(); WeightedSequence& sequence : sequences) {
    const int64_t count = sequence.sample().label_count();
    sequence.weights.assign(next, next + count);
    next += count;
  }
  return sequences;
}

RowsOfCall RowReader::read(const Json& rows) {
  RowsOfCall call;
  for (size_t index = 0; index < rows.size(); ++index) {
    data::DataReport report{.rows_read = 1};
    try {
      call.rows.push_back(read_row(rows[index], report));
    } catch (const InputError& error) {
      throw InputError("rows[{}]: {}", index, error.what());
    }
    columns_.drop_combined(report.unread_columns);
    warn_of_changes(call.rows.back(), report, index);
    call.report.add(report);
  }
  // These are errors in `braid train`, which sees all rows. Here the options may apply to those of a later call.
  try {
    if (!rows.empty()) data::refuse_unused_options(request_, call.report);
  } catch (const InputError& error) {
    warn_once("unused", fmt::format("for the rows of this call, {}", error.what()));
  }
  return call;
}

void RowReader::warn_of_changes(const WeightedRow& row, const data::DataReport& report, size_t index) {
  if (row.empty()) {
    warn_once("dropped", fmt::format("rows[{}] is left out, as it has no label within max_length, {}", index,
                                     request_.max_length));
  } else if (report.rows_truncated > 0) {
    warn_once("truncated", fmt::format("rows[{}] is truncated to max_length, {}", index, request_.max_length));
  }
  for (const WeightedSequence& sequence : row) {
    if (std::ssize(sequence.tokens) <= planned_length_) continue;
    warn_once("long", fmt::format("rows[{}] has {} tokens, and memory was planned for {}. Set max_length", index,
                                  sequence.tokens.size(), planned_length_));
  }
  for (const std::string& column : report.unread_columns)
    warn_once("column " + column, fmt::format("rows[{}] has the column {}, which is not read", index, column));
}

void RowReader::warn_once(const std::string& kind, const std::string& message) {
  if (warned_of_.insert(kind).second) log::warn("{}. This is said only once", message);
}

}  // namespace braid::train
