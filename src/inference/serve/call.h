#pragma once

#include "inference/serve/catalog.h"

namespace braid::inference {

enum class Route { chat, completions };

// One request to the API, checked and ready to run.
struct Call {
  Route route;
  const ServedModel* model;
  std::vector<Request> answers{};  // n for each prompt
  int64_t n = 1;
  int64_t prompt_tokens = 0;
  bool streams = false;
  bool streams_usage = false;
  bool has_log_probs = false;
  std::vector<std::string> echoes{};  // each prompt, if the answers are to start with it
  std::optional<text::ToolCallReader> tools{};
  std::string answer_start{};  // put in the model's mouth
  bool one_tool_call = false;
};

struct CallTerms {
  const Catalog& catalog;
  int64_t context;
  RandomKey seed;  // if the call has none
};

// What the client can mend is an InputError or an ApiError.
Call read_call(Route route, std::string_view body, const CallTerms& terms);

}  // namespace braid::inference
