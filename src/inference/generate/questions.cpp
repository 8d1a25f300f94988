#include "inference/generate/questions.h"

#include "base/log.h"
#include "data/formats/image_columns.h"
#include "data/formats/prompt_rule.h"
#include "data/formats/row_images.h"
#include "data/formats/row_shapes.h"
#include "data/formats/unread_columns.h"

namespace braid::inference {
namespace {

Question question_of(data::Conversation chat, const PromptEncoder& prompt_encoder, const QuestionConfig& /*config*/) {
  Question question;
  if (chat.turns.size() > 1 && chat.turns.back().is_answer()) {
    question.reference = std::move(chat.turns.back().content);
    chat.turns.pop_back();
  }
  question.prompt = prompt_encoder.chat_prompt(chat);
  if (chat.tools.is_null() || prompt_encoder.tool_format() == nullptr) return question;
  text::OfferedTools offered;
  for (const Json& tool : chat.tools) {
    const Json* function = tool.contains("function") ? &tool["function"] : &tool;
    if (const Json* name = find_member(*function, "name"); name != nullptr && name->is_string())
      offered.emplace(name->get<std::string>(), function->value("parameters", Json()));
  }
  question.tools.emplace(*prompt_encoder.tool_format(), std::move(offered));
  return question;
}

void refuse_system_prompt(const QuestionConfig& config) {
  if (config.has_system_prompt) throw InputError("system_prompt cannot be added to a prompt that is not a chat");
}

Question question_of(const data::PlainText& text, const PromptEncoder& prompt_encoder, const QuestionConfig& config) {
  refuse_system_prompt(config);
  if (text.prompt.empty()) return {.prompt = prompt_encoder.plain_prompt(text.completion)};
  return {.prompt = prompt_encoder.plain_prompt(text.prompt), .reference = text.completion};
}

Question question_of(const data::LabelledTokens& row, const PromptEncoder& prompt_encoder,
                     const QuestionConfig& config) {
  refuse_system_prompt(config);
  Question question{.prompt = prompt_encoder.checked(row.tokens)};
  return row.labels == row.tokens ? question : split_prompt({row.tokens, row.labels}, prompt_encoder);
}

// Turns a single-turn chat into plain text if it came from a string prompt, if raw_prompt is set, or if the model has
// no chat template.
data::Row as_text_if_needed(data::Row row, const PromptEncoder& prompt_encoder, const QuestionConfig& config) {
  const auto* chat = std::get_if<data::Conversation>(&row);
  if (chat == nullptr) return row;
  if (data::has_images(*chat)) {
    if (config.raw_prompt) throw InputError("raw_prompt takes only text, since a chat template places the images");
    return row;
  }
  const std::vector<data::Turn>& turns = chat->turns;
  const bool has_answer = turns.size() == 2 && turns[1].is_answer();
  if ((turns.size() > 1 && !has_answer) || !chat->tools.is_null()) {
    if (config.raw_prompt) throw InputError("raw_prompt takes one text, and this is a whole chat");
    return row;
  }
  // The template of a model that was trained on plain text has a place for a system prompt.
  if (config.has_system_prompt && prompt_encoder.text().defaults.layout == "plain") return row;
  const bool was_string = data::fold_name(turns[0].field) == "prompt";
  const bool has_no_template = !prompt_encoder.chat_template() && !config.requires_chat;
  if (!config.raw_prompt && !has_no_template && !was_string) return row;
  if (turns[0].content.empty() && !config.raw_prompt && !has_no_template) return row;
  if (turns[0].content.empty()) return data::PlainText{.field = chat->field};
  return data::PlainText{
      .field = chat->field, .prompt = turns[0].content, .completion = has_answer ? turns[1].content : ""};
}

Question question_for(data::Row row, const data::PromptRule& rule, const PromptEncoder& prompt_encoder,
                      const QuestionConfig& config, const Path& folder) {
  row = as_text_if_needed(std::move(row), prompt_encoder, config);
  if (auto* chat = std::get_if<data::Conversation>(&row)) {
    data::open_images(*chat, &prompt_encoder.text(), folder);
    for (const data::Turn& turn : chat->turns) {
      for (const data::TurnImage& part : turn.images) prompt_encoder.images().index->keep(part.image);
    }
  }
  data::DataReport unused;
  if (!config.raw_prompt) row = rule.with_answer(std::move(row), unused);
  return std::visit([&](const auto& shaped) { return question_of(shaped, prompt_encoder, config); }, row);
}

}  // namespace

Question question_in_row(const PromptEncoder& prompt_encoder, const QuestionConfig& config, Json row,
                         data::DataReport& report, const Path& folder) {
  const data::PromptRule rule(&prompt_encoder.text(), row);
  Json text_fields = row;
  std::vector<data::TurnImage> images = data::take_image_column(text_fields, &prompt_encoder.text());
  const data::ColumnConsumers others{
      .compare_answers = true,
      .awaits_image = data::takes_images(&prompt_encoder.text()) && images.empty(),
      .chat_template = prompt_encoder.chat_template() ? &*prompt_encoder.chat_template() : nullptr};
  data::Row read = data::recognise_question(text_fields);
  data::check_unread_columns(text_fields, {&read, 1}, others, report);
  Question question =
      question_for(data::with_images(std::move(read), std::move(images)), rule, prompt_encoder, config, folder);
  question.fields = std::move(row);
  return question;
}

std::vector<Question> read_questions(const PromptEncoder& prompt_encoder, const QuestionConfig& config) {
  if (!config.raw_prompt && !prompt_encoder.chat_template())
    log::warn("the model has no chat_template, so the prompt is continued as plain text");
  if (config.prompt) {
    const data::Conversation chat{.field = "prompt",
                                  .turns = {{.field = "prompt", .role = "user", .content = *config.prompt}}};
    Json no_fields = Json::object();
    std::vector<data::TurnImage> images(config.images.size());
    std::ranges::transform(config.images, images.begin(),
                           [](const std::string& path) { return data::TurnImage{"image", path}; });
    return {question_for(data::with_images(chat, std::move(images)),
                         data::PromptRule(&prompt_encoder.text(), no_fields), prompt_encoder, config, {})};
  }
  std::vector<Question> questions;
  const data::ReadOptions& reading = config.reading;
  const data::Inputs inputs(reading);
  data::RowStream stream(reading, inputs);
  data::DataReport report;
  while (const std::optional<data::FileRecord> record = stream.next()) {
    stream.try_row(*record, report, [&](Json row) {
      questions.push_back(
          question_in_row(prompt_encoder, config, std::move(row), report, inputs.folder_of(record->file)));
      questions.back().origin = inputs.origin(record->file, record->line);
    });
  }
  stream.finish(report);
  data::refuse_unused_columns(reading, report);
  if (report.rows_skipped > 0)
    log::note("{} of {} rows are bad:{}", report.rows_skipped, report.rows_read, report.list_bad_rows(inputs));
  return questions;
}

Question split_prompt(data::Sample sample, const PromptEncoder& prompt_encoder) {
  size_t end = sample.tokens.size();
  while (end > 0 && sample.labels[end - 1] == data::kNoLabel) --end;
  if (end == 0) return {.prompt = {sample.tokens.begin(), sample.tokens.end()}};
  size_t begin = end;
  while (begin > 1 && sample.labels[begin - 1] != data::kNoLabel) --begin;
  if (begin == 1) begin = (end + 1) / 2;
  return {.prompt = {sample.tokens.begin(), sample.tokens.begin() + begin},
          .reference = prompt_encoder.text_of(sample.tokens.first(begin), sample.tokens.subspan(begin, end - begin))};
}

Json logged_images(std::span<const int32_t> prompt, const PromptEncoder& prompt_encoder) {
  Json logged = Json::array();
  for (const vision::SharedImage& image : prompt_encoder.images().index->images_in(prompt)) {
    Json& entry = logged.emplace_back(
        Json{{"width", image->size.width}, {"height", image->size.height}, {"thumbnail", image->thumbnail()}});
    if (!image->path.empty()) entry["path"] = image->path;
  }
  return logged;
}

void GeneratedText::add(const TokenOutput& piece) {
  text += piece.text;
  tokens.push_back(piece.choice.token.id);
  drawn_log_probs.push_back(piece.choice.sampled_log_prob);
  log_probs.push_back(piece.choice.token.log_prob);
  finish = piece.finish;
}

Json GeneratedText::to_row(const Question& question) const {
  Json line = to_json(question);
  Json calls = Json::array();
  if (std::optional<text::ToolCallParser> parser = question.tools; parser && data::has_messages(question.fields)) {
    const std::string_view answer = text::without_reasoning(text);
    std::string content = text.substr(0, text.size() - answer.size()) + parser->add(answer);
    content += parser->finish();
    for (const text::CalledTool& call : parser->calls())
      calls.push_back({{"type", "function"}, {"function", {{"name", call.name}, {"arguments", call.arguments}}}});
    if (!calls.empty()) line["answer"] = std::move(content);
  }
  Json row = data::with_other_answer(question.fields, line["answer"].get<std::string>(), calls);
  row.erase("reference");
  row.update(line);
  return row;
}

Json GeneratedText::to_json(const Question& question) const {
  Json line{{"origin", question.origin},
            {"answer", text},
            {"finish_reason", finish_reason(finish)},
            {"prompt_tokens", question.prompt.size()},
            {"completion_tokens", tokens.size()}};
  if (!question.reference.empty()) line["reference"] = question.reference;
  return line;
}

}  // namespace braid::inference
