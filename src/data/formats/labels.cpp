#include "data/formats/labels.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "data/formats/chat_labels.h"
#include "data/formats/field.h"
#include "data/formats/row_images.h"
#include "text/text_format.h"

namespace braid::data {
namespace {

// Tokenizes the text once, whole, and trains each token that has a byte after the prompt.
LabelledTokens label_after_prompt(std::string_view text, size_t prompt_bytes, const text::Tokenizer& tokenizer) {
  LabelledTokens row;
  size_t prompt_tokens = 0;
  tokenizer.encode_in_chunks(text, [&](const text::Encoding& part) {
    for (size_t i = 0; i < part.ids.size() && part.ranges[i].begin < prompt_bytes; ++i) {
      const size_t end = std::max(part.ranges[i].end, prompt_bytes);
      const std::string_view beyond = text.substr(prompt_bytes, end - prompt_bytes);
      // Phi-3's <|assistant|> absorbs the spaces after it, and still belongs to the prompt.
      if (beyond.empty() || (tokenizer.is_added(part.ids[i]) && trim(beyond).empty())) ++prompt_tokens;
    }
    row.tokens.insert(row.tokens.end(), part.ids.begin(), part.ids.end());
  });
  // Reserves room for a BOS and an EOS, since a reallocation would double the memory of a huge row.
  row.labels.reserve(row.tokens.size() + tokenizer.prefix_ids().size() + tokenizer.suffix_ids().size() + 1);
  row.labels.assign(row.tokens.begin(), row.tokens.end());
  std::fill_n(row.labels.begin(), prompt_tokens, kNoLabel);
  return row;
}

std::vector<size_t> trained_answers(const Conversation& chat, TrainOn train_on) {
  std::vector<size_t> answers;
  for (size_t index = chat.prompt_turns; index < chat.turns.size(); ++index) {
    const Turn& turn = chat.turns[index];
    if (!turn.is_answer()) continue;
    if (train_on == TrainOn::last) answers.clear();
    if (!turn.is_masked) {
      answers.push_back(index);
    } else if (train_on >= TrainOn::all) {
      throw InputError("field {}: has a weight of 0, but train_on is all", turn.field);
    }
  }
  return answers;
}

std::vector<LabelledTokens> label_chat(const Conversation& chat, const text::TextFormat& format,
                                       const DataRequest& request, DataReport& report) {
  if (!format.chat_template) {
    throw InputError(
        "field {}: this row is a chat, and the model has no chat template; set chat_template to a Jinja file",
        chat.field);
  }
  const bool is_side = request.kind == RowKind::pair;
  const bool is_scored_whole = is_side || request.kind == RowKind::unpaired;
  const bool every_token = request.train_on >= TrainOn::all;
  std::vector<ChatSequence> sequences = chat_sequences(chat, trained_answers(chat, request.train_on), format,
                                                       {.one_sequence = is_scored_whole, .every_turn = every_token});
  if (ChatSequence& first = sequences[0]; request.train_on == TrainOn::all_but_prompt && chat.prompt_turns > 0)
    first.first_new = first.answers.empty() ? first.text.size() : first.answers[0].begin;
  std::vector<LabelledTokens> rows;
  for (const ChatSequence& sequence : sequences) {
    for (const AnswerSpan& answer : sequence.answers) report.stop_ids.insert(answer.end_of_turn);
    std::ranges::move(label_sequence(sequence, format.tokenizer, every_token), std::back_inserter(rows));
  }
  for (LabelledTokens& row : rows) {
    row.field = chat.field;
    identify_image_tokens(row.tokens, chat, format);
    for (const ImageView& view : views_in(row.tokens))
      std::fill_n(row.labels.begin() + view.begin, view.tokens(), kNoLabel);
  }
  if (is_scored_whole && rows.size() > 1) {
    throw InputError(
        "field {}: {} is scored as one sequence, but the chat template writes its earlier answers "
        "differently once another follows; set train_on to last, or chat_template to one that keeps them",
        chat.field, is_side ? "a side of a pair" : "a completion");
  }
  const auto opening = std::ranges::find_if(chat.turns, [](const Turn& turn) { return turn.role != "system"; });
  if (opening != chat.turns.end() && opening->is_answer()) report.chats_opened_by_answer = 1;
  const bool trains_nothing = !every_token && std::ranges::none_of(chat.turns, &Turn::is_answer);
  for (const Turn& turn : chat.turns) {
    if (turn.is_answer() || turn.role == "user" || turn.role == "system" || turn.role == "tool") continue;
    if (trains_nothing) {
      throw InputError(
          "field {}: has the unknown role {:?}, and no turn of this chat would be trained; name the roles user and "
          "assistant",
          turn.field, turn.role);
    }
    report.unusual_roles.insert(turn.role);
  }
  return rows;
}

LabelledTokens label_plain(const PlainText& plain, const text::TextFormat& format, DataReport& report) {
  if (!format.eos_id) {
    throw InputError("field {}: text is trained with an EOS after it, and tokenizer_config.json names no eos_token",
                     plain.field);
  }
  const std::string text = plain.prompt + plain.completion;
  LabelledTokens row = label_after_prompt(text, plain.prompt.size(), format.tokenizer);

  const std::vector<int32_t>& prefix = format.tokenizer.prefix_ids();
  if (std::ranges::mismatch(prefix, row.tokens).in1 != prefix.end()) {
    row.tokens.insert(row.tokens.begin(), prefix.begin(), prefix.end());
    row.labels.insert(row.labels.begin(), prefix.begin(), prefix.end());
    if (!plain.prompt.empty()) std::fill_n(row.labels.begin(), prefix.size(), kNoLabel);
  }
  std::vector<int32_t> ending = format.tokenizer.suffix_ids();
  if (std::ranges::find(ending, *format.eos_id) == ending.end()) ending.insert(ending.begin(), *format.eos_id);
  for (const int32_t id : ending) {
    if (!row.labels.empty() && row.labels.back() == id) continue;
    row.tokens.push_back(id);
    row.labels.push_back(id);
  }
  report.stop_ids.insert(*format.eos_id);
  return row;
}

}  // namespace

std::vector<LabelledTokens> label_row(Row row, const text::TextFormat* format, const DataRequest& request,
                                      DataReport& report) {
  std::vector<LabelledTokens> rows;
  if (auto* given = std::get_if<LabelledTokens>(&row)) {
    rows.push_back(std::move(*given));
    return rows;
  }
  const std::string& field = std::visit([](const auto& shape) -> const std::string& { return shape.field; }, row);
  if (!format) throw InputError("field {}: the model has no tokenizer.json, so rows must hold input_ids", field);

  if (const auto* chat = std::get_if<Conversation>(&row)) return label_chat(*chat, *format, request, report);

  LabelledTokens& labelled = rows.emplace_back(label_plain(std::get<PlainText>(row), *format, report));
  labelled.field = field;
  if (request.train_on == TrainOn::all) labelled.labels = labelled.tokens;
  return rows;
}

}  // namespace braid::data
