#include "generate/questions.h"

#include "core/log.h"
#include "data/row_shapes.h"
#include "data/tokenize_row.h"

namespace braid {
namespace {

Question question_of(Conversation chat, const Speaker& speaker, const Options& options) {
  std::vector<Turn>& turns = chat.turns;
  Question question;
  if (turns.size() > 1 && turns.back().is_answer()) {
    question.reference = std::move(turns.back().content);
    turns.pop_back();
  }
  if (options.system_prompt) add_system_turn(chat, *options.system_prompt);
  const bool is_one_text = turns.size() == 1 && chat.tools.is_null();
  if (options.raw_prompt && !is_one_text) throw InputError("raw_prompt takes one text, and this is a whole chat");
  const bool plain = is_one_text && (options.raw_prompt || !speaker.chat_template());
  question.prompt = plain ? speaker.plain_prompt(turns[0].content) : speaker.chat_prompt(chat);
  return question;
}

void refuse_system_prompt(const Options& options) {
  if (options.system_prompt) throw InputError("system_prompt has no place in this row, which is no chat");
}

Question question_of(const PlainText& text, const Speaker& speaker, const Options& options) {
  refuse_system_prompt(options);
  if (text.prompt.empty()) return {.prompt = speaker.plain_prompt(text.completion)};
  return {.prompt = speaker.plain_prompt(text.prompt), .reference = text.completion};
}

Question question_of(const LabelledTokens& row, const Speaker& speaker, const Options& options) {
  refuse_system_prompt(options);
  Question question{.prompt = speaker.checked(row.tokens)};
  return row.labels == row.tokens ? question : question_in({row.tokens, row.labels}, speaker.tokenizer());
}

}  // namespace

std::vector<Question> read_questions(const Speaker& speaker, const Options& options) {
  if (!options.raw_prompt && !speaker.chat_template())
    log::warn("the model has no chat_template, so the prompt is continued as plain text");
  if (options.prompt) {
    const Conversation chat{.field = "prompt", .turns = {{.role = "user", .content = *options.prompt}}};
    return {question_of(chat, speaker, options)};
  }
  std::vector<Question> questions;
  const Reading reading = reading_of(options);
  const Inputs inputs(reading.sources);
  RowStream stream(reading, inputs);
  DataReport report;
  const auto ask = [&](const auto& shaped) { return question_of(shaped, speaker, options); };
  while (const std::optional<FileRecord> record = stream.next()) {
    stream.try_row(*record, report, [&](Json row) {
      questions.emplace_back(std::visit(ask, recognise_question(std::move(row)))).origin =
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
