#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <set>

#include "base/random.h"
#include "inference/generate/sampler.h"
#include "text/text_stream.h"

namespace braid::inference {

enum class Finish { not_yet, stop_token, stop_string, length, not_finite };

constexpr std::string_view kNotFinite = "the model's logits are not finite; are its weights damaged?";

// As OpenAI's API names it.
constexpr std::string_view finish_reason(Finish finish) {
  return finish == Finish::length ? "length" : finish == Finish::not_finite ? "error" : "stop";
}

// One more token of an answer.
struct Piece {
  Choice choice;
  std::string text;  // what is now certain, which may be nothing, or include earlier tokens'
  Finish finish = Finish::not_yet;
  int64_t reused_tokens = 0;  // of the prompt, which the cache already had
};

struct Request {
  std::vector<int32_t> prompt;
  int64_t max_tokens = 1;
  int adapter = 0;
  // Groups share the generator evenly. The server makes one of each call, however many answers that asks for.
  int64_t group = 0;
  Sampling sampling{};
  RandomKey seed{0};
  std::set<int32_t> stop_ids{};
  std::optional<text::TextStream> text{};
  // On the generator's thread.
  std::function<void(Piece)> on_piece{};
  // Any thread may set it. No piece follows the next step.
  std::shared_ptr<const std::atomic<bool>> cancelled{};

  int64_t most_tokens() const { return std::ssize(prompt) + max_tokens; }
};

}  // namespace braid::inference
