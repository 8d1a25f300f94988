#pragma once

#include <optional>
#include <string>

#include "base/specs/length_limit.h"
#include "config/tasks.h"
#include "data/row_stream.h"

namespace braid::data {

// The order matters: `all` and later values train on more than the assistant's answers.
enum class TrainOn { assistant, last, all, all_but_prompt };

using config::RowKind;

// What the model allows a row to be.
struct ModelLimits {
  int64_t context_length = 0;
  int64_t vocab_size = 0;
  LengthLimit length_limit{};
};

// Every field that affects the tokens must be part of the token cache's key: see cache_key in load_data.cpp.
struct DataRequest {
  ReadOptions reading;
  int64_t max_length = 0;
  int64_t vocab_size = 0;  // the model's; a row with a larger token id is a bad row
  TrainOn train_on = TrainOn::assistant;
  RowKind kind = RowKind::answer;
  std::optional<std::string> system_prompt;
  bool drop_long_rows = false;
  bool alpaca_prompt = false;
  std::vector<std::string> row_shapes{};
  LengthLimit length_limit{};

  bool keeps_fields() const { return reading.for_rewards; }
  int64_t group_size() const { return kind == RowKind::pair ? 2 : 1; }
};

}  // namespace braid::data
