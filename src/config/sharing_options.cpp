#include "config/sharing_options.h"

#include <algorithm>

#include "base/log.h"

namespace braid::config {

std::vector<std::string> trackers_of(const Options& options) {
  std::vector<std::string> trackers;
  for (const char* name : {"mlflow", "wandb"}) {
    if (std::ranges::count(options.report_to, name) > 0) trackers.emplace_back(name);
  }
  return trackers;
}

void warn_of_unused_sharing_options(const Settings& settings) {
  for (const char* name : {"run_name", "report_timeout"}) {
    if (settings.is_set(name) && trackers_of(settings.options()).empty())
      log::warn("{} has no effect unless report_to has mlflow or wandb", name);
  }
  for (const char* name : {"hub_model_id", "hub_private_repo"}) {
    if (settings.is_set(name) && !settings.is_set("push_to_hub"))
      log::warn("{} has no effect without push_to_hub", name);
  }
}

}  // namespace braid::config
