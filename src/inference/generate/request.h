#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <set>

#include "base/random.h"
#include "inference/generate/grammar.h"
#include "inference/generate/sampler.h"
#include "text/text_stream.h"
#include "vision/image.h"

namespace braid::inference {

enum class Finish { not_yet, stop_token, stop_string, length, not_finite };

constexpr std::string_view kNotFinite = "the model's logits are not finite; are its weights damaged?";

// Returns the finish_reason of OpenAI's API.
constexpr std::string_view finish_reason(Finish finish) {
  if (finish == Finish::length) return "length";
  if (finish == Finish::not_finite) return "error";
  return "stop";
}

// One generated token of a completion.
struct TokenOutput {
  SampledToken choice;
  std::string text;  // the text that is now final; it may be empty, or include earlier tokens' text
  Finish finish = Finish::not_yet;
  int64_t reused_tokens = 0;                  // prompt tokens that were found in the prefix cache
  std::vector<SampledToken> prompt_scores{};  // with the first token, if asked for: of each prompt token but the first
};

struct Request {
  std::vector<int32_t> prompt;
  std::vector<vision::SharedImage> images{};  // the prompt's, held so that the tower can find them
  int64_t max_tokens = 1;
  int adapter = 0;
  // Groups share the generator evenly. The server makes one group for each API call, however many completions it asks
  // for.
  int64_t group = 0;
  Sampling sampling{};
  RandomKey seed{0};
  std::set<int32_t> stop_ids{};
  Grammar grammar{};
  bool scores_prompt = false;  // sampling.top_log_probs must then be set
  std::optional<text::StreamingDetokenizer> text{};
  // Called for each token, on the generator's thread.
  std::function<void(TokenOutput)> on_token{};
  // Any thread may set this flag. The next step then drops the request, and no more pieces come.
  std::shared_ptr<const std::atomic<bool>> cancelled{};

  int64_t most_tokens() const { return std::ssize(prompt) + max_tokens; }
};

}  // namespace braid::inference
