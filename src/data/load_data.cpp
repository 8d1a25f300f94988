#include <algorithm>
#include <utility>

#include <fmt/ranges.h>

#include "core/error.h"
#include "data/dataset.h"
#include "data/labels.h"
#include "data/pairs.h"
#include "data/prompts.h"
#include "data/row_reader.h"
#include "data/row_shapes.h"

namespace braid {
namespace {

void check_ids(std::span<const int32_t> ids, std::string_view field, int64_t vocab_size) {
  const auto outside = std::ranges::find_if(ids, [&](int32_t id) { return id >= vocab_size; });
  if (outside == ids.end()) return;
  throw InputError("field {}: token {} is outside the model's vocabulary of {}", field, *outside, vocab_size);
}

// Where an answer's first token takes in the end of the prompt on one side only, both sides are scored from there.
void label_from_same_token(std::span<LabelledTokens, 2> pair) {
  const auto first_label = [](const LabelledTokens& row) {
    return std::ranges::find_if(row.labels, [](int32_t label) { return label != kNoLabel; }) - row.labels.begin();
  };
  const int64_t first = std::min(first_label(pair[0]), first_label(pair[1]));
  for (LabelledTokens& row : pair) std::copy(row.tokens.begin() + first, row.tokens.end(), row.labels.begin() + first);
}

class Loader {
 public:
  Loader(const DataRequest& request, const TextFormat* text)
      : request_(request), text_(text), data_{Dataset({request.kind == RowKind::pair ? 2 : 1})} {}

  void add(Json row, const std::string& origin) {
    ++data_.report.rows_read;
    const std::string fields = request_.keeps_fields ? to_line(row) : "";
    if (request_.kind == RowKind::prompt) return add_prompt(recognise_prompt(std::move(row)).asked, origin, fields);
    if (request_.kind == RowKind::answer)
      return add_group(std::array{labelled(recognise_row(std::move(row)))}, origin, fields);
    auto [chosen, rejected] = recognise_pair(std::move(row));
    const bool is_plain = std::holds_alternative<PlainText>(chosen);
    std::array pair{labelled(std::move(chosen)), labelled(std::move(rejected))};
    if (is_plain) label_from_same_token(pair);
    if (is_plain && text_->chat_template) ++data_.report.plain_prompts;
    data_.report.identical_pairs += pair[0].tokens == pair[1].tokens ? 1 : 0;
    add_group(pair, origin, fields);
  }

  LoadedData finish() && {
    if (data_.dataset.size() == 0) explain_empty();
    return std::move(data_);
  }

 private:
  LabelledTokens labelled(Row row) {
    LabelledTokens tokens = label_row(std::move(row), text_, request_.train_on, data_.report);
    check_ids(tokens.tokens, tokens.field, request_.vocab_size);
    check_ids(tokens.labels, "labels", request_.vocab_size);
    return tokens;
  }

  // All of them or none.
  void add_group(std::span<const LabelledTokens> rows, const std::string& origin, const std::string& fields) {
    const auto cut = [&](const LabelledTokens& row) {
      const int64_t length = std::min(std::ssize(row.tokens), request_.max_length);
      return Sample{std::span(row.tokens).first(length), std::span(row.labels).first(length)};
    };
    data_.report.rows_truncated += std::ranges::any_of(
        rows, [&](const LabelledTokens& row) { return std::ssize(row.tokens) > request_.max_length; });
    if (std::ranges::any_of(rows, [&](const LabelledTokens& row) { return cut(row).label_count() == 0; })) {
      ++data_.report.rows_without_labels;
      return;
    }
    for (const LabelledTokens& row : rows) data_.dataset.add(cut(row), origin, fields);
  }

  // A prompt that is cut asks something else.
  void add_prompt(const Row& asked, const std::string& origin, const std::string& fields) {
    if (text_ == nullptr)
      throw InputError("the model has no tokenizer.json, and a reward needs the text of its answers");
    const std::vector<int32_t> tokens = prompt_tokens(*text_, asked);
    if (tokens.empty()) throw InputError("the prompt has no tokens");
    check_ids(tokens, "prompt", request_.vocab_size);
    if (std::holds_alternative<PlainText>(asked) && text_->chat_template) ++data_.report.plain_prompts;
    if (std::ssize(tokens) > request_.max_length) {
      ++data_.report.prompts_too_long;
      return;
    }
    data_.dataset.add({tokens, std::vector(tokens.size(), kNoLabel)}, origin, fields);
  }

  [[noreturn]] void explain_empty() const {
    const DataReport& report = data_.report;
    if (report.prompts_too_long > 0)
      throw InputError("{}: every prompt is longer than max_length, {}", fmt::join(request_.files, ", "),
                       request_.max_length);
    const std::string cause =
        report.rows_truncated > 0
            ? fmt::format("raise max_length, as {} tokens end before anything that is trained", request_.max_length)
            : "a chat needs an assistant turn, and other rows a label after their first token";
    throw InputError("{}: no row has a label to train on: {}\n{}", fmt::join(request_.files, ", "), cause,
                     report.summary(data_.dataset));
  }

  const DataRequest& request_;
  const TextFormat* text_;
  LoadedData data_;
};

}  // namespace

LoadedData load_data(const DataRequest& request, const TextFormat* text) {
  expect(!request.files.empty() && request.max_length > 0 && request.vocab_size > 0, "a data request is filled in");
  Loader loader(request, text);
  for_each_row(request.files, request.max_samples,
               [&](Json row, const std::string& origin) { loader.add(std::move(row), origin); });
  return std::move(loader).finish();
}

LoadedData load_again(const Dataset& kept, const DataRequest& request, const TextFormat* text) {
  Loader loader(request, text);
  for (int64_t row = 0; row < kept.size(); row += kept.grouping().size) {
    try {
      loader.add(kept.fields(row), kept.origin(row));
    } catch (const InputError& error) {
      throw InputError("{}: {}", kept.origin(row), error.what());
    }
  }
  return std::move(loader).finish();
}

}  // namespace braid
