#pragma once

#include "inference/serve/catalog.h"
#include "text/reasoning.h"

namespace braid::inference {

enum class Route { chat, completions };

// One call to the HTTP API, validated and ready to run.
struct Call {
  Route route;
  const ServedModel* model;
  std::vector<Request> requests{};  // n for each prompt, one for each completion
  int64_t n = 1;
  std::vector<vision::SharedImage> images{};  // held from when they are opened
  int64_t prompt_tokens = 0;
  bool streams = false;
  bool streams_usage = false;
  bool has_log_probs = false;
  std::vector<std::string> echoes{};                   // with `echo`, the text of each prompt
  std::vector<std::vector<int32_t>> scored_prompts{};  // with log-probs too, the tokens of each
  bool only_echoes = false;                            // max_tokens is 0
  std::optional<text::ToolCallParser> tools{};
  std::string answer_start{};  // text that the completion is forced to start with
  bool one_tool_call = false;
  text::ExpectedReasoning reasoning{};
  OutputFormat format{};  // unconstrained if it has neither a schema nor tools
};

// What the server provides for reading a call.
struct CallEnvironment {
  const Catalog& catalog;
  int64_t context;
  RandomKey seed;  // used if the call has no seed
};

// Parses and validates a request body. A client's mistake is an InputError or an ApiError.
Call read_call(Route route, std::string_view body, const CallEnvironment& environment);

// These answer vLLM's /tokenize and /detokenize.
Json tokenize(std::string_view body, const CallEnvironment& environment);
Json detokenize(std::string_view body, const CallEnvironment& environment);

}  // namespace braid::inference
