#include "data/tokenize_row.h"

#include <algorithm>
#include <utility>

#include "data/labels.h"
#include "data/pairs.h"
#include "data/prompt_rule.h"
#include "data/prompts.h"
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

struct RowTokenizer {
  const DataRequest& request;
  const TextFormat* text;
  DataReport report{};

  std::vector<LabelledTokens> answer(Json row) {
    if (!request.row_shapes.empty()) row = in_one_shape(std::move(row), request.row_shapes);
    const PromptRule rule(text, row);
    Row shaped = (rule.uses_alpaca() ? recognise_with_alpaca_prompt : recognise_row)(std::move(row));
    return cut({labelled(rule.with_answer(std::move(shaped), report))});
  }

  std::vector<LabelledTokens> pair(Json row) {
    const PromptRule rule(text, row);
    auto [chosen, rejected] = recognise_pair(std::move(row));
    for (Row* side : {&chosen, &rejected}) *side = rule.with_answer(std::move(*side), report);
    const bool is_plain = std::holds_alternative<PlainText>(chosen);
    std::vector sides{labelled(std::move(chosen)), labelled(std::move(rejected))};
    if (is_plain) label_from_same_token(std::span(sides).first<2>());
    report.identical_pairs = sides[0].tokens == sides[1].tokens ? 1 : 0;
    return cut(std::move(sides));
  }

  // A prompt that is cut asks something else.
  std::vector<LabelledTokens> prompt(Json row) {
    const PromptRule rule(text, row);
    const Row asked = rule.without_answer(recognise_prompt(std::move(row)).asked, report);
    if (text == nullptr)
      throw InputError("the model has no tokenizer.json, and a reward needs the text of its answers");
    const std::vector<int32_t> tokens = prompt_tokens(*text, asked);
    if (tokens.empty()) throw InputError("the prompt has no tokens");
    check_ids(tokens, "prompt", request.vocab_size);
    report.prompts_too_long = std::ssize(tokens) > request.max_length ? 1 : 0;
    if (report.prompts_too_long > 0) return {};
    return {{.tokens = tokens, .labels = std::vector(tokens.size(), kNoLabel)}};
  }

  LabelledTokens labelled(Row row) {
    LabelledTokens tokens = label_row(std::move(row), text, request.train_on, report);
    check_ids(tokens.tokens, tokens.field, request.vocab_size);
    check_ids(tokens.labels, "labels", request.vocab_size);
    return tokens;
  }

  // All of them or none.
  std::vector<LabelledTokens> cut(std::vector<LabelledTokens> rows) {
    for (LabelledTokens& row : rows) {
      if (std::ssize(row.tokens) > request.max_length) {
        if (request.drop_long_rows) {
          report.rows_too_long = 1;
          return {};
        }
        report.rows_truncated = 1;
        row.tokens.resize(request.max_length);
        row.labels.resize(request.max_length);
      }
      if (Sample{row.tokens, row.labels}.label_count() == 0) report.rows_without_labels = 1;
    }
    if (report.rows_without_labels > 0) rows.clear();
    return rows;
  }
};

}  // namespace

void tokenize_row(Json row, const DataRequest& request, const TextFormat* text, DataReport& report,
                  const std::function<void(Sample sample, std::string_view fields)>& keep) {
  const std::string fields = request.keeps_fields() ? to_line(row) : "";
  RowTokenizer tokenizer{request, text};
  constexpr std::array kByKind{&RowTokenizer::answer, &RowTokenizer::pair, &RowTokenizer::prompt};
  for (const LabelledTokens& kept : (tokenizer.*kByKind[static_cast<int>(request.kind)])(std::move(row)))
    keep({kept.tokens, kept.labels}, fields);
  report.add(tokenizer.report);
}

bool add_system_turn(Conversation& chat, const std::string& prompt) {
  if (chat.turns.front().role == "system") return false;
  chat.turns.insert(chat.turns.begin(), {.field = "system_prompt", .role = "system", .content = prompt});
  if (chat.prompt_turns > 0) ++chat.prompt_turns;
  return true;
}

}  // namespace braid
