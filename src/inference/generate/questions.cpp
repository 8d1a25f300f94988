#include "inference/generate/questions.h"

#include "base/log.h"
#include "data/formats/prompt_rule.h"
#include "data/formats/row_shapes.h"
#include "data/formats/unread_columns.h"

namespace braid {
namespace {

Question question_of(Conversation chat, const PromptEncoder& prompt_encoder, const Options& /*options*/) {
  Question question;
  if (chat.turns.size() > 1 && chat.turns.back().is_answer()) {
    question.reference = std::move(chat.turns.back().content);
    chat.turns.pop_back();
  }
  question.prompt = prompt_encoder.chat_prompt(chat);
  return question;
}

void refuse_system_prompt(const Options& options) {
  if (options.system_prompt) throw InputError("system_prompt has no place in this prompt, which is no chat");
}

Question question_of(const PlainText& text, const PromptEncoder& prompt_encoder, const Options& options) {
  refuse_system_prompt(options);
  if (text.prompt.empty()) return {.prompt = prompt_encoder.plain_prompt(text.completion)};
  return {.prompt = prompt_encoder.plain_prompt(text.prompt), .reference = text.completion};
}

Question question_of(const LabelledTokens& row, const PromptEncoder& prompt_encoder, const Options& options) {
  refuse_system_prompt(options);
  Question question{.prompt = prompt_encoder.checked(row.tokens)};
  return row.labels == row.tokens ? question : question_in({row.tokens, row.labels}, prompt_encoder.tokenizer());
}

// A chat of one question may have been a string, or may have to be continued as one.
Row as_text_if_needed(Row row, const PromptEncoder& prompt_encoder, const Options& options) {
  const auto* chat = std::get_if<Conversation>(&row);
  if (chat == nullptr) return row;
  const std::vector<Turn>& turns = chat->turns;
  const bool has_answer = turns.size() == 2 && turns[1].is_answer();
  if ((turns.size() > 1 && !has_answer) || !chat->tools.is_null()) {
    if (options.raw_prompt) throw InputError("raw_prompt takes one text, and this is a whole chat");
    return row;
  }
  // The template of a model that was trained on plain text has a place for a system prompt.
  if (options.system_prompt && prompt_encoder.text().defaults.layout == "plain") return row;
  const bool was_string = fold_name(turns[0].field) == "prompt";
  const bool has_no_template = !prompt_encoder.chat_template() && options.prompt_format != "chat";
  if (!options.raw_prompt && !has_no_template && !was_string) return row;
  if (turns[0].content.empty() && !options.raw_prompt && !has_no_template) return row;
  if (turns[0].content.empty()) return PlainText{.field = chat->field};
  return PlainText{.field = chat->field, .prompt = turns[0].content, .completion = has_answer ? turns[1].content : ""};
}

Question question_for(Row row, const PromptRule& rule, const PromptEncoder& prompt_encoder, const Options& options) {
  row = as_text_if_needed(std::move(row), prompt_encoder, options);
  DataReport unused;
  if (!options.raw_prompt) row = rule.with_answer(std::move(row), unused);
  return std::visit([&](const auto& shaped) { return question_of(shaped, prompt_encoder, options); }, row);
}

}  // namespace

std::vector<Question> read_questions(const PromptEncoder& prompt_encoder, const Options& options) {
  if (!options.raw_prompt && !prompt_encoder.chat_template())
    log::warn("the model has no chat_template, so the prompt is continued as plain text");
  if (options.prompt) {
    const Conversation chat{.field = "prompt",
                            .turns = {{.field = "prompt", .role = "user", .content = *options.prompt}}};
    Json no_fields = Json::object();
    return {question_for(chat, PromptRule(&prompt_encoder.text(), no_fields), prompt_encoder, options)};
  }
  std::vector<Question> questions;
  const Reading reading = reading_of(options);
  const Inputs inputs(reading);
  RowStream stream(reading, inputs);
  DataReport report;
  const OtherReaders others{.compare_answers = true,
                            .chat_template = prompt_encoder.chat_template() ? &*prompt_encoder.chat_template() : nullptr};
  while (const std::optional<FileRecord> record = stream.next()) {
    stream.try_row(*record, report, [&](Json row) {
      const PromptRule rule(&prompt_encoder.text(), row);
      Row read = recognise_question(row);
      account_for_columns(row, {&read, 1}, others, report);
      questions.emplace_back(question_for(std::move(read), rule, prompt_encoder, options)).origin =
          inputs.origin(record->file, record->line);
    });
  }
  stream.finish(report);
  refuse_unused_columns(reading, report);
  if (report.rows_skipped > 0)
    log::note("{} of {} rows are bad:{}", report.rows_skipped, report.rows_read, report.list_bad_rows(inputs));
  return questions;
}

Question question_in(Sample sample, const Tokenizer& tokenizer) {
  size_t end = sample.tokens.size();
  while (end > 0 && sample.labels[end - 1] == kNoLabel) --end;
  if (end == 0) return {.prompt = {sample.tokens.begin(), sample.tokens.end()}};
  size_t begin = end;
  while (begin > 1 && sample.labels[begin - 1] != kNoLabel) --begin;
  if (begin == 1) begin = (end + 1) / 2;
  return {.prompt = {sample.tokens.begin(), sample.tokens.begin() + begin},
          .reference = tokenizer.decode(sample.tokens.subspan(begin, end - begin), true)};
}

void WholeAnswer::add(const Piece& piece) {
  text += piece.text;
  tokens.push_back(piece.choice.token.id);
  drawn_log_probs.push_back(piece.choice.drawn_log_prob);
  finish = piece.finish;
}

Json WholeAnswer::to_json(const Question& question) const {
  Json line{{"origin", question.origin},
            {"answer", text},
            {"finish_reason", finish_reason(finish)},
            {"prompt_tokens", question.prompt.size()},
            {"completion_tokens", tokens.size()}};
  if (!question.reference.empty()) line["reference"] = question.reference;
  return line;
}

}  // namespace braid
