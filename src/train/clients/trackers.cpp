#include "train/clients/trackers.h"

#include <random>

#include <fmt/ranges.h>

#include "base/log.h"
#include "config/shareable.h"
#include "config/sharing_options.h"
#include "launch/stop_signal.h"

namespace braid::train {
namespace {

constexpr std::string_view kTrackersScript =
#include "trackers_script.inc"
    ;
constexpr const char* kIdField = "tracker_id";
constexpr double kSecondsToImport = 300;
// The script's main thread never waits for a tracker, so it answers at once unless the machine is overloaded.
constexpr double kSecondsToAnswer = 30;
constexpr double kDefaultReportTimeout = 60;
// A job scheduler allows a stopped job little time, and the next start sends what is missing.
constexpr double kSecondsAfterStop = 5;

// Returns the options as report.html shows them: with the planner's choices, and with no commands or local paths.
Json tracked_config(const Json& record) {
  Json shown = Json::object();
  for (const auto& [name, given] : record.at("options").items()) {
    const Json* planned = given.is_null() || given == "auto" ? find_member(record.at("plan"), name) : nullptr;
    const Json& value = planned != nullptr ? *planned : given;
    if (!value.empty()) shown[name] = config::shareable_value(name, value);
  }
  return shown;
}

}  // namespace

Trackers::Trackers(const config::Options& options)
    : names_(config::trackers_of(options)),
      run_name_(options.run_name),
      timeout_seconds_(options.report_timeout ? options.report_timeout->seconds : kDefaultReportTimeout) {
  if (names_.empty()) return;
  log::enter_stage("loading the trackers' clients");
  try {
    client_ = std::make_unique<PythonClient>(kTrackersScript);
    client_->ask({{"call", "load"}, {"needs", names_}}, kSecondsToImport, launch::stop_requested);
  } catch (const std::runtime_error& error) {
    throw InputError("report_to: {}", error.what());
  }
}

void Trackers::identify(Json& record, const Json& earlier_record) const {
  const Json* earlier = find_member(earlier_record, kIdField);
  // A run that starts over with a mended reward repeats none of its steps.
  const bool starts_over = earlier != nullptr &&
                           record.value("reward_code", Json()) != earlier_record.value("reward_code", Json()) &&
                           record.at("starts").back().at("step") == 0;
  if (earlier != nullptr && !starts_over) {
    record[kIdField] = *earlier;
  } else if (client_) {
    std::random_device random;
    record[kIdField] = fmt::format("{:08x}{:08x}", random(), random());
  }
}

void Trackers::start(const Path& folder, const Json& record) {
  const std::scoped_lock lock(mutex_);
  if (!client_) return;
  try {
    const Path place = std::filesystem::canonical(folder);
    // A run that an earlier release finished has no list of starts.
    const Json only_start{{"time", record.value("started", std::time(nullptr))}, {"step", 0}};
    const Json request{{"call", "start"},
                       {"trackers", names_},
                       {"folder", place},
                       {"id", record.at(kIdField)},
                       {"name", run_name_.value_or(place.filename())},
                       {"config", tracked_config(record)},
                       {"starts", record.value("starts", Json::array({only_start}))}};
    client_->ask(request, kSecondsToAnswer, [] { return false; });
    has_started_ = true;
  } catch (const std::exception& error) {
    client_.reset();
    log::warn("report_to: {}. Training continues without {}", error.what(), fmt::join(names_, " and "));
  }
}

void Trackers::end(std::string_view status, int64_t last_step) {
  const std::scoped_lock lock(mutex_);
  if (!has_started_) return;
  has_started_ = false;
  const bool is_hurried = status != "finished" || launch::stop_requested();
  const double seconds = is_hurried ? std::min(timeout_seconds_, kSecondsAfterStop) : timeout_seconds_;
  const auto warn = [](std::string_view name, std::string_view problem) {
    log::warn("{} may lack the last steps, which the same command would send: {}", name, problem);
  };
  try {
    const Json reply =
        client_->ask({{"call", "end"}, {"status", status}, {"last_step", last_step}, {"seconds", seconds}},
                     seconds + kSecondsToAnswer, [&] { return !is_hurried && launch::stop_requested(); });
    for (const auto& [name, problem] : reply.at("behind").items()) {
      const std::string text = problem;
      warn(name, text.empty() ? fmt::format("it was not done after {:g} s (report_timeout)", seconds) : text);
    }
  } catch (const Interrupted&) {
    warn(fmt::to_string(fmt::join(names_, " or ")), "the wait was interrupted");
  } catch (const std::exception& error) {
    warn(fmt::to_string(fmt::join(names_, " or ")), error.what());
  }
  client_.reset();
}

}  // namespace braid::train
