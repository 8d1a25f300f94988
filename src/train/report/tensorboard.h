#pragma once

#include "base/json.h"

namespace braid::train {

// Writes a run's training and evaluation metrics as a TensorBoard event file.
class EventFile {
 public:
  // Replaces the event files that Braid wrote in the folder and replays the folder's logs, so that each step appears
  // exactly once.
  explicit EventFile(const Path& folder);

  void add_step(const Json& line) { file_.write(event_of("train", line)); }
  void add_evaluation(const Json& line) { file_.write(event_of("eval", line)); }

 private:
  static std::string event_of(std::string_view group, const Json& line, double seconds_ago = 0);

  File file_;
};

}  // namespace braid::train
