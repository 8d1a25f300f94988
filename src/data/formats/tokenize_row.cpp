#include "data/formats/tokenize_row.h"

#include <algorithm>
#include <utility>

#include "data/formats/image_columns.h"
#include "data/formats/labels.h"
#include "data/formats/literal_endings.h"
#include "data/formats/long_rows.h"
#include "data/formats/pairs.h"
#include "data/formats/prompt_rule.h"
#include "data/formats/prompts.h"
#include "data/formats/row_images.h"
#include "data/formats/row_shapes.h"
#include "data/formats/unpaired.h"
#include "data/formats/unread_columns.h"
#include "text/text_format.h"

namespace braid::data {
namespace {

void check_ids(std::span<const int32_t> ids, std::string_view field, int64_t vocab_size) {
  const auto outside = std::ranges::find_if(ids, [&](int32_t id) { return id >= vocab_size; });
  if (outside == ids.end()) return;
  throw InputError("field {}: token {} is outside the model's vocabulary of {}", field, *outside, vocab_size);
}

// If an answer's first token merges with the end of the prompt on one side only, both sides are scored from there.
void label_from_same_token(std::span<LabelledTokens, 2> pair) {
  const auto first_label = [](const LabelledTokens& row) {
    return std::ranges::find_if(row.labels, [](int32_t label) { return label != kNoLabel; }) - row.labels.begin();
  };
  const int64_t first = std::min(first_label(pair[0]), first_label(pair[1]));
  for (LabelledTokens& row : pair) std::copy(row.tokens.begin() + first, row.tokens.end(), row.labels.begin() + first);
}

// An unpaired row's completion, with the row's feedback on it.
struct JudgedCompletion {
  LabelledTokens kept;
  LabelledTokens cut_off;
  bool is_desirable;
};

// Returns the tokens past max_length, but no more of them than could fit after another prompt, and no image.
LabelledTokens cut_off_end(const LabelledTokens& sequence, int64_t max_length) {
  const int64_t begin = std::min(max_length, std::ssize(sequence.tokens));
  const int64_t first_image =
      std::find_if(sequence.tokens.begin() + begin, sequence.tokens.end(), is_image_token) - sequence.tokens.begin();
  const int64_t end = std::max(begin, std::min({2 * max_length, std::ssize(sequence.tokens), first_image}));
  return {.tokens = {sequence.tokens.begin() + begin, sequence.tokens.begin() + end},
          .labels = {sequence.labels.begin() + begin, sequence.labels.begin() + end}};
}

struct RowTokenizer {
  const DataRequest& request;
  const text::TextFormat* text;
  const Path& folder;
  std::set<std::string>& image_files;
  std::vector<TurnImage> image_column;
  DataReport report{};
  std::map<std::string, TurnImage> opened{};  // by field

  std::vector<LabelledTokens> answer(Json row) {
    row = in_chosen_shape(std::move(row));
    const PromptRule rule(text, row);
    Row shaped = rule.uses_alpaca() ? recognise_with_alpaca_prompt(row) : recognise_row(row);
    account_for(std::move(row), {&shaped, 1}, rule);
    shaped = rule.with_answer(with_opened_images(std::move(shaped)), report);
    const auto* plain = std::get_if<PlainText>(&shaped);
    const bool is_running_text = plain != nullptr && plain->prompt.empty();
    std::vector<LabelledTokens> sequences = labelled(std::move(shaped));
    if (!is_running_text || request.drop_long_rows || std::ssize(sequences[0].tokens) <= request.max_length)
      return cut_to_length(std::move(sequences), request, report);
    sequences = split_into_chunks(sequences[0], text->tokenizer.prefix_ids(), request.max_length);
    report.texts_split = 1;
    report.chunks = std::ssize(sequences);
    return sequences;
  }

  std::vector<LabelledTokens> pair(Json row) {
    const PromptRule rule(text, row);
    std::array<Row, 2> read = recognise_pair(row);
    account_for(std::move(row), read, rule);
    auto& [chosen, rejected] = read;
    for (Row* side : {&chosen, &rejected}) *side = rule.with_answer(with_opened_images(std::move(*side)), report);
    const bool is_plain = std::holds_alternative<PlainText>(chosen);
    std::vector sides{labelled(std::move(chosen))[0], labelled(std::move(rejected))[0]};
    if (is_plain) label_from_same_token(std::span(sides).first<2>());
    report.identical_pairs = sides[0].tokens == sides[1].tokens ? 1 : 0;
    return cut_to_length(std::move(sides), request, report);
  }

  // A preference pair gives two completions: the chosen one is desirable, and the rejected one is not.
  std::vector<JudgedCompletion> unpaired(Json row) {
    const bool is_pair = has_pair(Field(row));
    const bool is_first_desirable = is_pair || take_feedback(row);
    const PromptRule rule(text, row);
    std::vector<Row> read;
    if (is_pair) {
      std::ranges::move(recognise_pair(row), std::back_inserter(read));
    } else {
      read.push_back(recognise_completion(row));
    }
    account_for(std::move(row), read, rule);

    std::vector<JudgedCompletion> completions;
    for (size_t side = 0; side < read.size(); ++side) {
      std::vector<LabelledTokens> sequences =
          labelled(rule.with_answer(with_opened_images(std::move(read[side])), report));
      LabelledTokens cut_off = cut_off_end(sequences[0], request.max_length);
      DataReport of_side;
      sequences = cut_to_length(std::move(sequences), request, of_side);
      report.add(of_side);
      if (sequences.empty()) continue;
      const bool is_desirable = is_first_desirable && side == 0;
      completions.push_back({std::move(sequences[0]), std::move(cut_off), is_desirable});
    }
    report.desirable_rows = std::ranges::count(completions, true, &JudgedCompletion::is_desirable);
    report.undesirable_rows = std::ssize(completions) - report.desirable_rows;
    return completions;
  }

  // A prompt that is too long is dropped, since truncating it would change the question.
  std::vector<LabelledTokens> prompt(Json row) {
    const PromptRule rule(text, row);
    Row read = recognise_prompt(row).asked;
    account_for(in_chosen_shape(std::move(row)), {&read, 1}, rule);
    const Row asked = rule.without_answer(with_opened_images(std::move(read)), report);
    if (text == nullptr)
      throw InputError("the model has no tokenizer.json, and a reward needs the text of its answers");
    const std::vector<int32_t> tokens = prompt_tokens(*text, asked);
    if (tokens.empty()) throw InputError("the prompt has no tokens");
    check_ids(tokens, "prompt", request.vocab_size);
    refuse_image_token(tokens, "prompt");
    report.prompts_too_long = std::ssize(tokens) > request.max_length ? 1 : 0;
    if (report.prompts_too_long > 0) return {};
    return {{.tokens = tokens, .labels = std::vector(tokens.size(), kNoLabel)}};
  }

  // The two sides of a pair have the same images, which are opened once.
  Row with_opened_images(Row row) {
    row = with_images(std::move(row), image_column);
    auto* chat = std::get_if<Conversation>(&row);
    if (chat == nullptr) return row;
    for (Turn& turn : chat->turns) {
      for (TurnImage& part : turn.images) {
        if (const auto found = opened.find(part.field); found != opened.end()) part = found->second;
      }
    }
    open_images(*chat, text, folder, &image_files);
    for (const Turn& turn : chat->turns) {
      for (const TurnImage& part : turn.images) opened.emplace(part.field, part);
    }
    report.images = std::ssize(opened);
    return row;
  }

  // A row whose images are missing, or in a column of another name, would be trained blind.
  void refuse_image_token(std::span<const int32_t> tokens, std::string_view field) const {
    if (!takes_images(text)) return;
    const auto id = static_cast<int32_t>(text->images->processor->image_token());
    if (std::ranges::count(tokens, id) == 0) return;
    throw InputError("field {}: has {}, and the row has no image for it in images or image", field,
                     text->tokenizer.decode({&id, 1}, false));
  }

  // Returns what the token file keeps of the row's images.
  std::string stored_images() const {
    Json images = Json::array();
    for (const auto& [field, part] : opened) images.push_back(part.image->to_json());
    return images.empty() ? "" : to_line(images);
  }

  // With row_shapes the user has chosen a shape, so the fields of other shapes are reported but are not errors.
  Json in_chosen_shape(Json row) {
    if (request.row_shapes.empty() || !row.is_object()) return row;
    Json rest = in_one_shape(row, request.row_shapes);
    for (const auto& [name, value] : row.items()) {
      if (!rest.contains(name) && !value.is_null()) note_unread_column(name, report);
    }
    return rest;
  }

  void account_for(Json row, std::span<const Row> read, const PromptRule& rule) {
    // An Alpaca row's `text` column only repeats the row in the template that alpaca_prompt applies.
    if (rule.uses_alpaca() && row.contains("instruction") && row.erase("text") > 0) note_unread_column("text", report);
    const ColumnConsumers others{
        .compare_answers = request.reading.for_rewards,
        .own_reward = request.reading.has_own_reward,
        .awaits_image = takes_images(text) && image_column.empty(),
        .chat_template = text != nullptr && text->chat_template ? &*text->chat_template : nullptr};
    check_unread_columns(row, read, others, report);
  }

  std::vector<LabelledTokens> labelled(Row row) {
    const bool is_tokenized = std::holds_alternative<LabelledTokens>(row);
    if (text != nullptr) remove_literal_endings(row, *text);
    std::vector<LabelledTokens> sequences = label_row(std::move(row), text, request, report);
    for (const LabelledTokens& sequence : sequences) {
      check_ids(sequence.tokens, sequence.field, request.vocab_size);
      check_ids(sequence.labels, "labels", request.vocab_size);
      if (!is_tokenized) refuse_image_token(sequence.tokens, sequence.field);
    }
    return sequences;
  }
};

}  // namespace

void tokenize_row(Json row, const DataRequest& request, const text::TextFormat* text, DataReport& report,
                  const std::function<void(StoredRow row)>& keep, const Path& folder) {
  const std::string fields = request.keeps_fields() ? to_line(row) : "";
  RowTokenizer tokenizer{request, text, folder, report.image_files, take_image_column(row, text)};
  if (request.kind == RowKind::unpaired) {
    // The sides of a pair stay one group until Dataset::unpaired(), so that a validation split never parts them.
    const std::vector<JudgedCompletion> completions = tokenizer.unpaired(std::move(row));
    for (size_t index = 0; index < completions.size(); ++index) {
      const auto& [kept, cut_off, is_desirable] = completions[index];
      keep({.sample = {kept.tokens, kept.labels},
            .fields = fields,
            .images = index == 0 ? tokenizer.stored_images() : "",
            .continues = index > 0,
            .feedback = {.is_desirable = is_desirable, .cut_off = {cut_off.tokens, cut_off.labels}}});
    }
    report.add(tokenizer.report);
    return;
  }

  constexpr std::array kByKind{&RowTokenizer::answer, &RowTokenizer::pair, &RowTokenizer::prompt};
  const auto tokenize_kind = kByKind[static_cast<int>(request.kind)];
  const std::vector<LabelledTokens> kept = (tokenizer.*tokenize_kind)(std::move(row));
  // A chat counts once in a batch. A text may be a whole book, so each of its chunks counts.
  const bool is_split_chat = request.kind == RowKind::answer && kept.size() > 1 && tokenizer.report.texts_split == 0;
  tokenizer.report.chats_split = is_split_chat ? 1 : 0;
  for (size_t index = 0; index < kept.size(); ++index)
    keep({.sample = {kept[index].tokens, kept[index].labels},
          .fields = fields,
          .images = index == 0 ? tokenizer.stored_images() : "",
          .continues = is_split_chat && index > 0});
  report.add(tokenizer.report);
}

bool add_system_turn(Conversation& chat, const std::string& prompt) {
  if (chat.turns.front().role == "system") return false;
  chat.turns.insert(chat.turns.begin(), {.field = "system_prompt", .role = "system", .content = prompt});
  if (chat.prompt_turns > 0) ++chat.prompt_turns;
  return true;
}

}  // namespace braid::data
