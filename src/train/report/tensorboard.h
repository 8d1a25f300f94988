#pragma once

#include "base/json.h"

namespace braid::train {

// A run's metrics and evaluations, as TensorBoard reads them.
class EventFile {
 public:
  // Takes the place of those that Braid wrote there, and starts with what the folder's logs have, so that each step is
  // there once.
  explicit EventFile(const Path& folder);

  void add_step(const Json& line) { file_.write(event_of("train", line)); }
  void add_evaluation(const Json& line) { file_.write(event_of("eval", line)); }

 private:
  static std::string event_of(std::string_view group, const Json& line, double seconds_ago = 0);

  File file_;
};

}  // namespace braid::train
