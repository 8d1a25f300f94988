#include "train/run_folder.h"

#include <random>
#include <ranges>
#include <regex>
#include <thread>

#include <fmt/ranges.h>

#include "backend/comm/messages.h"
#include "base/error.h"
#include "base/log.h"
#include "checkpoint/storage/manifest.h"
#include "checkpoint/storage/written_files.h"
#include "model/export/export.h"
#include "train/identity.h"
#include "train/report/page.h"

namespace braid::train {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLock = ".lock";

Path lock_path(const Path& folder) {
  make_output_dir(folder);
  return folder / kLock;
}

// Returns the log's lines up to `step`. A killed run may have left a partial line, and lines for steps to be repeated.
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
bool lock_with_retries(File& file) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  while (!file.lock(false)) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

// Returns a path that follows the open folder if it is moved. Without /proc, falls back to the folder's name.
Path stable_path_to(const File& folder) {
  const Path by_descriptor = fmt::format("/proc/self/fd/{}", folder.descriptor());
  std::error_code no_proc;
  return fs::equivalent(by_descriptor, folder.path(), no_proc) ? by_descriptor : folder.path();
}

}  // namespace

Json RunFolder::read_record(const Path& path) {
  if (Json record = try_read_json(path / checkpoint::kRecordFile); Identity::is_in(record)) return record;
  const checkpoint::CheckpointFolders checkpoints(path);
  for (const int64_t step : checkpoints.steps()) {
    Json manifest = try_read_json(checkpoints.path(step) / checkpoint::kManifestFile);
    if (manifest.contains("run") && Identity::is_in(manifest["run"])) return manifest["run"];
  }
  return nullptr;
}

std::vector<Path> RunFolder::run_files(const Path& path) {
  std::vector<Path> found;
  const checkpoint::WrittenFiles written(path);
  const std::vector<Path> model_files = model::model_files_in(path);
  for (const Path& name : written.names()) {
    const bool is_replaced = is_own_name(name) || std::ranges::count(model_files, path / name) > 0;
    if (is_replaced && written.has(name)) found.push_back(path / name);
  }
  const checkpoint::CheckpointFolders checkpoints(path);
  for (const int64_t step : checkpoints.steps()) found.push_back(checkpoints.path(step));
  return found;
}

bool RunFolder::is_own_name(const Path& name) {
  return name == checkpoint::kRecordFile || name == checkpoint::kReferenceFile ||
         name == checkpoint::kCheckpointsFolder || name == kLock || name == checkpoint::kWrittenFilesList ||
         name == kReportFile || std::ranges::count(checkpoint::kLogFiles, name) > 0;
}

RunFolder::RunFolder(Path path, comm::World& world) : path_(std::move(path)) {
  if (world.is_first()) {
    lock_.emplace(lock_path(path_), File::Mode::append);
    if (!lock_with_retries(*lock_)) throw InputError("output_dir: another run is writing to {} now", path_);
  }
  if (comm::on_any_rank(world.everyone(), comm::broadcast(world.everyone(), world.node()) != world.node()))
    check_nodes_share_it(world);
  opened_.emplace(path_, File::Mode::read);
  stable_path_ = stable_path_to(*opened_);
}

// Each rank saves its own shard, so a folder of the same name on each node's local disk would not work.
void RunFolder::check_nodes_share_it(comm::World& world) {
  const std::string nonce = fmt::format("{} {}\n", world.node(), std::random_device()());
  if (lock_) {
    if (!std::regex_match(File(lock_->path(), File::Mode::read).read_up_to(512), std::regex(R"((.* \d+\n)?)")))
      throw checkpoint::foreign_files_error(path_, std::array{Path(kLock)});
    fs::resize_file(lock_->path(), 0);
    lock_->write(nonce);
    lock_->sync();
  }
  const Json expected = comm::broadcast(world.everyone(), nonce);
  refresh_nfs_lookup(path_ / kLock);
  if (!lock_ && (!fs::exists(path_ / kLock) || expected != read_file(path_ / kLock))) {
    throw InputError(
        "output_dir: {} is not the folder that rank 0 sees. It must be on a file system that all nodes share", path_);
  }
}

std::string RunFolder::with_given_name(std::string message) const {
  if (stable_path_ == path_) return message;
  const std::string name = (path_ / "").parent_path();
  const std::string& internal = stable_path_.native();
  for (size_t at = message.find(internal); at != std::string::npos; at = message.find(internal, at + name.size()))
    message.replace(at, internal.size(), name);
  return message;
}

void RunFolder::write_record(const Json& record) const {
  if (!lock_) return;
  checkpoint::WrittenFiles(stable_path_).add(std::array{Path(checkpoint::kRecordFile)});
  write_json(stable_path_ / checkpoint::kRecordFile, record);
}

void RunFolder::clear() const {
  const std::vector<Path> to_remove = lock_ ? run_files(stable_path_) : std::vector<Path>();
  if (to_remove.empty()) return;
  // A folder from an earlier release has no list of written files, so the list is saved before the record is removed.
  checkpoint::WrittenFiles written(stable_path_);
  written.forget_missing();
  // The record is removed first, so that whatever a kill leaves here is never mistaken for a finished run.
  if (written.has(checkpoint::kRecordFile)) fs::remove(stable_path_ / checkpoint::kRecordFile);
  checkpoint::CheckpointFolders(stable_path_).remove_after(-1);
  std::vector<Path> names;
  for (const Path& file : to_remove) {
    names.push_back(file.lexically_relative(stable_path_));
    if (written.has(names.back())) fs::remove_all(file);
  }
  written.forget_missing();
  model::ModelCard::remove_from(stable_path_);
  if (is_report(stable_path_ / kReportFile)) fs::remove(stable_path_ / kReportFile);
  log::note("This run now replaces what was in {}. Removed: {}.", path_, fmt::join(names, ", "));
}

void RunFolder::open_logs(int64_t step, bool evaluation_due, const Path& history) {
  if (!lock_) return;
  const checkpoint::WrittenFiles earlier(history);
  checkpoint::WrittenFiles written(stable_path_);
  for (const std::string_view log : checkpoint::kLogFiles) {
    const bool will_be_written =
        evaluation_due && (log == checkpoint::kEvaluationsFile || log == checkpoint::kSamplesFile);
    const std::string lines = earlier.has(log) ? lines_up_to(will_be_written ? step - 1 : step, history / log) : "";
    if (lines.empty() && log != checkpoint::kMetricsFile && !written.has(log)) continue;
    written.add(std::array{Path(log)});
    write_file_atomically(stable_path_ / log, lines);
  }
  logs_are_open_ = true;
  write_waiting_lines();
  write_events([&] { events_.emplace(stable_path_); });
}

void RunFolder::log_step(const Json& line) {
  log_to(checkpoint::kMetricsFile, line);
}

void RunFolder::log_to(const char* log, const Json& line) {
  if (!lock_) return;
  const std::string_view name = log;
  logs_[log].unwritten += to_line(line) + "\n";
  write_waiting_lines();
  if (events_ && name == checkpoint::kMetricsFile) write_events([&] { events_->add_step(line); });
  if (events_ && name == checkpoint::kEvaluationsFile) write_events([&] { events_->add_evaluation(line); });
}

void RunFolder::write_waiting_lines() {
  for (auto& [name, log] : logs_) {
    if (!logs_are_open_ || log.unwritten.empty()) continue;
    try {
      write_waiting_lines(name, log);
      log.has_failed = false;
    } catch (const std::exception& error) {
      const bool is_first_failure = !log.has_failed;
      log.has_failed = true;
      if (is_first_failure)
        log::warn("{}. Training continues, and the lines of {} wait in memory", with_given_name(error.what()), name);
    }
  }
}

void RunFolder::write_waiting_lines(const std::string& name, Log& log) {
  if (!log.file) {
    checkpoint::WrittenFiles(stable_path_).add(std::array{Path(name)});
    log.file.emplace(stable_path_ / name, File::Mode::append);
  }
  const int64_t size = log.file->size();
  try {
    log.file->write(log.unwritten);
  } catch (const RunError&) {
    log.unwritten.erase(0, log.file->size() - size);
    throw;
  }
  log.unwritten.pop_back();
  if (name == checkpoint::kMetricsFile) last_step_line_ = log.unwritten.substr(log.unwritten.rfind('\n') + 1);
  log.unwritten.clear();
}

// A failure only disables TensorBoard output: the next start rewrites all the events from the logs.
void RunFolder::write_events(const std::function<void()>& write) {
  try {
    write();
  } catch (const std::exception& error) {
    events_.reset();
    log::warn("{}. Training continues without TensorBoard's events", with_given_name(error.what()));
  }
}

void RunFolder::write_report() const {
  try {
    if (lock_) train::write_report({&stable_path_, 1}, stable_path_ / kReportFile);
  } catch (const std::exception& error) {
    log::warn("there is no report: {}", with_given_name(error.what()));
  }
}

void RunFolder::sync_logs() {
  if (!lock_) return;
  write_waiting_lines();
  for (const auto& [name, log] : logs_) {
    if (log.has_failed)
      log::warn("{} lacks its last {}", path_ / name, log::counted(std::ranges::count(log.unwritten, '\n'), "line"));
  }
  try {
    checkpoint::sync_logs_in(stable_path_);
  } catch (const std::exception& error) {
    log::warn("{}", with_given_name(error.what()));
  }
}

Json RunFolder::read_reference() const {
  Json scores = lock_ && checkpoint::WrittenFiles(stable_path_).has(checkpoint::kReferenceFile)
                    ? try_read_json(stable_path_ / checkpoint::kReferenceFile)
                    : Json();
  return scores.is_object() ? scores : Json();
}

void RunFolder::write_reference(const Json& scores) const {
  if (!lock_) return;
  try {
    checkpoint::WrittenFiles(stable_path_).add(std::array{Path(checkpoint::kReferenceFile)});
    write_file_atomically(stable_path_ / checkpoint::kReferenceFile, to_line(scores) + "\n");
  } catch (const std::exception& error) {
    log::warn("{}. A restart will score the reference again", with_given_name(error.what()));
  }
}

void RunFolder::remove_checkpoints_after(int64_t step) const {
  if (lock_) checkpoint::CheckpointFolders(stable_path_).remove_after(step);
}

}  // namespace braid::train
