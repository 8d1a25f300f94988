#include <algorithm>
#include <utility>

#include <fmt/ranges.h>

#include "core/error.h"
#include "data/dataset.h"
#include "data/labels.h"
#include "data/row_reader.h"
#include "data/row_shapes.h"

namespace braid {
namespace {

void check_ids(std::span<const int32_t> ids, std::string_view field, int64_t vocab_size) {
  const auto outside = std::ranges::find_if(ids, [&](int32_t id) { return id >= vocab_size; });
  if (outside == ids.end()) return;
  throw InputError("field {}: token {} is outside the model's vocabulary of {}", field, *outside, vocab_size);
}

void add_row(Json json, const std::string& origin, const DataRequest& request, const TextFormat* text,
             LoadedData& data) {
  const LabelledTokens row = label_row(recognise_row(std::move(json)), text, request.train_on, data.report);
  check_ids(row.tokens, row.field, request.vocab_size);
  check_ids(row.labels, "labels", request.vocab_size);

  const int64_t length = std::min(std::ssize(row.tokens), request.max_length);
  const Sample sample{std::span(row.tokens).first(length), std::span(row.labels).first(length)};
  ++data.report.rows_read;
  data.report.rows_truncated += length < std::ssize(row.tokens);
  if (sample.label_count() > 0) {
    data.dataset.add(sample, origin);
  } else {
    ++data.report.rows_without_labels;
  }
}

[[noreturn]] void explain_empty(const DataRequest& request, const DataReport& report) {
  const std::string cause =
      report.rows_truncated > 0
          ? fmt::format("raise max_length, as {} tokens end before anything that is trained", request.max_length)
          : "a chat needs an assistant turn, and other rows a label after their first token";
  throw InputError("{}: no row has a label to train on: {}\n{}", fmt::join(request.files, ", "), cause,
                   report.summary({}));
}

}  // namespace

LoadedData load_data(const DataRequest& request, const TextFormat* text) {
  expect(!request.files.empty() && request.max_length > 0 && request.vocab_size > 0, "a data request is filled in");
  LoadedData data;
  for_each_row(request.files, request.max_samples,
               [&](Json row, const std::string& origin) { add_row(std::move(row), origin, request, text, data); });
  if (data.dataset.size() == 0) explain_empty(request, data.report);
  return data;
}

}  // namespace braid
