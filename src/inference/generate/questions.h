#pragma once

#include "data/dataset.h"
#include "inference/generate/prompt_encoder.h"

namespace braid::inference {

// A prompt, and the answer that came with it, if any did.
struct Question {
  std::string origin;
  std::vector<int32_t> prompt;
  std::string reference;
};

// The prompt of the options, or each row of their data.
std::vector<Question> read_questions(const PromptEncoder& prompt_encoder, const config::Options& options);

// The last labelled run of a row is the reference. Of a row with labels throughout, that is its second half.
Question question_in(data::Sample sample, const text::Tokenizer& tokenizer);

struct WholeAnswer {
  std::string text;
  std::vector<int32_t> tokens;
  std::vector<float> drawn_log_probs;
  Finish finish = Finish::not_yet;

  // Logits that are not finite are the caller's to report.
  void add(const Piece& piece);
  Json to_json(const Question& question) const;
};

}  // namespace braid::inference
