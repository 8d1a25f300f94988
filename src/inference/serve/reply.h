#pragma once

#include "inference/serve/call.h"

namespace braid::inference {

// Turns the pieces of a call's completions into OpenAI's response objects: chunks when streaming, and otherwise one
// whole response.
class Reply {
 public:
  // The call must outlive this.
  Reply(const Call& call, size_t completions);

  // Adds a piece to completion `index`. When streaming, returns the chunk to send, unless there is nothing to send yet.
  std::optional<Json> add(size_t index, const TokenOutput& piece);
  bool done() const { return finished_ == completions_.size(); }

  Json whole();
  Json usage_chunk() const;

 private:
  struct Scored {
    SampledToken choice;
    int64_t offset;  // in characters
  };
  // Output that has not been sent to the client yet.
  struct Unsent {
    std::string reasoning;
    std::string text;
    std::vector<Scored> scored;
  };
  struct CompletionState {
    text::ReasoningSplitter splitter;
    std::optional<text::ToolCallParser> tools;
    Unsent unsent;
    int64_t characters = 0;
    bool started = false;
    bool has_scored_prompt = false;
    Finish finish = Finish::not_yet;
  };

  void add_score(CompletionState& completion, const SampledToken& choice) const;
  Json envelope(Json choices) const;
  Json usage() const;
  Json flush_choice(size_t index);
  Json message(size_t index, std::string reasoning, std::string content) const;
  Json log_probs(const std::vector<Scored>& scored) const;

  const Call& call_;
  std::vector<CompletionState> completions_;
  RandomKey ids_;
  std::time_t created_ = std::time(nullptr);
  size_t finished_ = 0;
  int64_t completion_tokens_ = 0;
  int64_t cached_tokens_ = 0;
};

}  // namespace braid::inference
