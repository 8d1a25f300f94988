#pragma once

#include "config/settings.h"
#include "pretrained/pretrained.h"

namespace braid {

// What a run is: two with the same identity compute the same thing, so one may resume the other.
struct Identity {
  Json options;  // resolved
  std::string model;
  std::string data;

  static bool is_in(const Json& record);
  static Identity from_json(const Json& record);
  Json to_json() const;

  // One line for each way that this differs from an earlier run.
  std::vector<std::string> differences_from(const Identity& earlier) const;
};

// Everything about a training run that can be read and checked before any weight loads or any file is written.
struct Job {
  Options options;  // resolved
  std::time_t started = 0;
  std::optional<TextFormat> text;
  Dataset train_rows;
  Dataset eval_rows;
  std::set<int32_t> answer_ends;  // the tokens that trained answers end with
  Identity identity;
};

struct PreparedJob {
  Job job;
  Pretrained pretrained;
};

// `started` is the date that the chat template sees. A resumed run passes its first start's.
PreparedJob prepare_job(const Settings& settings, std::time_t started);

}  // namespace braid
