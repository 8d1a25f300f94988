#include "train/run_folder.h"

#include <random>
#include <ranges>
#include <thread>

#include "comm/messages.h"
#include "core/error.h"
#include "core/log.h"
#include "pretrained/export.h"
#include "report/page.h"
#include "saving/manifest.h"
#include "train/identity.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLock = ".lock";
constexpr const char* kReference = "reference.json";

Path lock_path(const Path& folder) {
  make_output_dir(folder);
  return folder / kLock;
}

// A kill may have left half a line, and lines for steps that will now be done again.
std::string lines_up_to(int64_t step, const Path& log) {
  std::string kept;
  const std::string text = step > 0 && fs::exists(log) ? read_file(log) : "";
  for (const auto range : std::views::split(text, '\n')) {
    const std::string_view line(range.begin(), range.end());
    const Json entry = Json::parse(line, nullptr, false);
    if (entry.contains("step") && entry["step"] <= step) kept.append(line).push_back('\n');
  }
  return kept;
}

// A worker that has just been killed keeps its lock until the system has taken its memory back.
bool lock_patiently(File& file) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  while (!file.lock(false)) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

}  // namespace

Json RunFolder::read_record(const Path& path) {
  if (Json record = json_if_whole(path / kRecordFile); Identity::is_in(record)) return record;
  const CheckpointFolders checkpoints(path);
  for (const int64_t step : checkpoints.steps()) {
    Json manifest = json_if_whole(checkpoints.path(step) / kManifestFile);
    if (manifest.contains("run") && Identity::is_in(manifest["run"])) return manifest["run"];
  }
  return nullptr;
}

std::vector<Path> RunFolder::occupants(const Path& path) {
  std::vector<Path> found = model_files_in(path);
  const CheckpointFolders checkpoints(path);
  for (const int64_t step : checkpoints.steps()) found.push_back(checkpoints.path(step));
  for (const char* name : kLogFiles) {
    if (fs::exists(path / name)) found.push_back(path / name);
  }
  for (const char* name : {kReference, kRecordFile}) {
    if (fs::exists(path / name)) found.push_back(path / name);
  }
  return found;
}

bool RunFolder::is_own_name(const Path& name) {
  return name == kRecordFile || name == kReference || name == kCheckpointsFolder || name == kLock ||
         name == kReportFile || std::ranges::count(kLogFiles, name) > 0;
}

RunFolder::RunFolder(Path path, World& world) : path_(std::move(path)) {
  if (world.is_first() && !lock_patiently(lock_.emplace(lock_path(path_), File::Mode::append))) {
    throw InputError("output_dir: another run is writing to {} now", path_);
  }
  if (!on_any_rank(world.everyone(), broadcast(world.everyone(), world.node()) != world.node())) return;

  // Each rank saves its own slice, so a folder of the same name on each node's own disk would not do.
  const std::string mark = fmt::format("{} {}\n", world.node(), std::random_device()());
  if (lock_) {
    fs::resize_file(lock_->path(), 0);
    lock_->write(mark);
    lock_->sync();
  }
  const Json expected = broadcast(world.everyone(), mark);
  look_again_for(path_ / kLock);
  if (!lock_ && (!fs::exists(path_ / kLock) || expected != read_file(path_ / kLock))) {
    throw InputError(
        "output_dir: {} is not the folder that rank 0 sees. It must be on a file system that all nodes share", path_);
  }
}

void RunFolder::write_record(const Json& record) const {
  if (lock_) write_json(path_ / kRecordFile, record);
}

void RunFolder::clear() const {
  if (!lock_) return;
  // The record goes first: without it, whatever a kill leaves here is never taken for a finished run.
  fs::remove(path_ / kRecordFile);
  for (const Path& occupant : occupants(path_)) fs::remove_all(occupant);
  ModelCard::remove_from(path_);
  if (is_report(path_ / kReportFile)) fs::remove(path_ / kReportFile);
}

void RunFolder::open_logs(int64_t step, bool evaluation_due, const Path& history) {
  if (!lock_) return;
  write_file_atomically(path_ / kMetricsFile, lines_up_to(step, history / kMetricsFile));
  metrics_.emplace(path_ / kMetricsFile, File::Mode::append);
  for (const char* log : {kEvaluationsFile, kSamplesFile, kCompletionsFile, kExpertsFile}) {
    const bool will_be_written =
        evaluation_due && (log == std::string_view(kEvaluationsFile) || log == std::string_view(kSamplesFile));
    const std::string lines = lines_up_to(will_be_written ? step - 1 : step, history / log);
    if (!lines.empty() || fs::exists(path_ / log)) write_file_atomically(path_ / log, lines);
  }
  events_.emplace(path_);
}

void RunFolder::log_step(const Json& line) {
  if (!lock_) return;
  metrics_->write(to_line(line) + "\n");
  events_->add_step(line);
}

void RunFolder::log_to(const char* log, const Json& line) {
  if (!lock_) return;
  File(path_ / log, File::Mode::append).write(to_line(line) + "\n");
  if (log == std::string_view(kEvaluationsFile)) events_->add_evaluation(line);
}

void RunFolder::write_report() const {
  try {
    if (lock_) braid::write_report({&path_, 1}, path_ / kReportFile);
  } catch (const std::exception& error) {
    log::warn("there is no report: {}", error.what());
  }
}

void RunFolder::sync_logs() const {
  if (lock_) sync_logs_in(path_);
}

Json RunFolder::read_reference() const {
  Json scores = lock_ ? json_if_whole(path_ / kReference) : Json();
  return scores.is_object() ? scores : Json();
}

void RunFolder::write_reference(const Json& scores) const {
  if (lock_) write_file_atomically(path_ / kReference, to_line(scores) + "\n");
}

void RunFolder::remove_checkpoints_after(int64_t step) const {
  if (lock_) checkpoints().remove_after(step);
}

}  // namespace braid
