#pragma once

#include <functional>

#include "pretrained/engine.h"

namespace braid {

struct GenerationRequest {
  std::vector<int32_t> prompt;
  int64_t max_tokens = 0;
  double temperature = 0;
  RandomKey seed{0};
  std::set<int32_t> stop_ids;
};

// Calls `on_token` with each token of the answer as it comes, but not with the stop token. True if there was one.
bool generate(Engine& engine, const GenerationRequest& request, const std::function<void(int32_t)>& on_token);

}  // namespace braid
