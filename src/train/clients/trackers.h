#pragma once

#include <mutex>

#include "base/files.h"
#include "config/options.h"
#include "train/clients/python_client.h"

namespace braid::train {

// Reports a run to the trackers in report_to, from a child process that follows the run's logs. With no tracker it does
// nothing. Only the constructor throws, so a tracker can never fail a run that has begun.
class Trackers {
 public:
  Trackers() = default;
  // Throws an InputError if a tracker's client is missing.
  explicit Trackers(const config::Options& options);

  // Adds the id of the run in the trackers to its record: the one in `earlier_record`, or else a new one.
  void identify(Json& record, const Json& earlier_record) const;
  // Call this once the logs hold only this run's steps.
  void start(const Path& folder, const Json& record);
  // Waits, for a limited time, until the trackers have the steps up to `last_step` and the status from run.json. Only
  // the first call counts, and it may come from the watchdog's thread.
  void end(std::string_view status, int64_t last_step);

 private:
  std::vector<std::string> names_;
  std::optional<std::string> run_name_;
  double timeout_seconds_ = 0;
  std::mutex mutex_;
  std::unique_ptr<PythonClient> client_;
  bool has_started_ = false;
};

}  // namespace braid::train
