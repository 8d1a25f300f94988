#pragma once

#include "inference/serve/call.h"

namespace braid::inference {

// Turns the pieces of a call's answers into OpenAI's objects: chunks for a stream, or one for the whole.
class Reply {
 public:
  // The call must outlive this.
  Reply(const Call& call, size_t answers);

  // For a stream, the chunk that says it, unless there is nothing to say yet.
  std::optional<Json> add(size_t answer, const Piece& piece);
  bool done() const { return finished_ == answers_.size(); }

  Json whole();
  Json usage_chunk() const;

 private:
  struct Scored {
    Choice choice;
    int64_t offset;  // in characters
  };
  // What the client has not been told yet.
  struct Untold {
    std::string text;
    std::vector<Scored> scored;
  };
  struct Answer {
    std::optional<text::ToolCallReader> tools;
    Untold untold;
    int64_t characters = 0;
    bool begun = false;
    Finish finish = Finish::not_yet;
  };

  Json envelope(Json choices) const;
  Json usage() const;
  Json tell(size_t index);
  Json message(size_t index, std::string content) const;
  Json log_probs(const std::vector<Scored>& scored) const;

  const Call& call_;
  std::vector<Answer> answers_;
  RandomKey ids_;
  std::time_t created_ = std::time(nullptr);
  size_t finished_ = 0;
  int64_t completion_tokens_ = 0;
  int64_t cached_tokens_ = 0;
};

}  // namespace braid::inference
