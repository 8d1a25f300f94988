#pragma once

#include "data/dataset.h"
#include "data/row_stream.h"
#include "inference/generate/prompt_encoder.h"

namespace braid::inference {

// A prompt, and the reference completion that came with it, if any.
struct Question {
  std::string origin;
  std::vector<int32_t> prompt;
  std::string reference;
  Json fields = Json::object();                 // the row that it came from
  std::optional<text::ToolCallParser> tools{};  // reads its completion's calls, if it offers tools
};

// Where the questions come from, and how they are formatted.
struct QuestionConfig {
  std::optional<std::string> prompt{};
  std::vector<std::string> images{};  // the prompt's, as paths
  data::ReadOptions reading{};        // used if there is no prompt
  bool raw_prompt = false;            // continue each prompt as plain text, with no chat template
  bool has_system_prompt = false;
  bool requires_chat = false;  // a model with no chat template is an error, and is not given plain text
};

// Returns the config's prompt as one question, or else a question for each row of the data.
std::vector<Question> read_questions(const PromptEncoder& prompt_encoder, const QuestionConfig& config);

// Returns the question in one row, and notes in `report` the columns that are not read. Images' paths are
// relative to `folder`.
Question question_in_row(const PromptEncoder& prompt_encoder, const QuestionConfig& config, Json row,
                         data::DataReport& report, const Path& folder = {});

// Splits a training row into a prompt and a reference, which is its last labelled span. If the whole row is labelled,
// the reference is its second half.
Question split_prompt(data::Sample sample, const PromptEncoder& prompt_encoder);

// Describes a prompt's images for a log: each has its size, a thumbnail, and its path if it has one.
Json logged_images(std::span<const int32_t> prompt, const PromptEncoder& prompt_encoder);

// A completion, accumulated from its pieces.
struct GeneratedText {
  std::string text;
  std::vector<int32_t> tokens;
  std::vector<float> drawn_log_probs;
  std::vector<float> log_probs;  // the model's own, if the sampling asked for top_log_probs
  Finish finish = Finish::not_yet;

  // The caller must report Finish::not_finite.
  void add(const TokenOutput& piece);
  Json to_json(const Question& question) const;
  // Also has the fields of the question's row, with this completion in place of its answer, so that it is training
  // data.
  Json to_row(const Question& question) const;
};

}  // namespace braid::inference
