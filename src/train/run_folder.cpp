#include "train/run_folder.h"

#include <charconv>
#include <random>
#include <ranges>

#include "comm/messages.h"
#include "core/error.h"
#include "pretrained/export.h"
#include "state/checkpoint.h"
#include "train/job.h"

namespace braid {
namespace {

namespace fs = std::filesystem;

constexpr const char* kLock = ".lock";
constexpr const char* kRecord = "run.json";
constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kEvaluations = "eval.jsonl";
constexpr const char* kCheckpoints = "checkpoints";
constexpr std::string_view kStepPrefix = "step-";

Path lock_path(const Path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) throw InputError("output_dir: cannot make {}: {}", folder, error.message());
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

// Renamed first, so that a kill halfway leaves nothing that looks like a checkpoint.
void remove_checkpoint(const Path& folder) {
  fs::remove_all(partial_path(folder));
  fs::rename(folder, partial_path(folder));
  fs::remove_all(partial_path(folder));
}

Path checkpoint_in(const Path& folder, int64_t step) {
  return folder / kCheckpoints / fmt::format("{}{:06}", kStepPrefix, step);
}

std::vector<int64_t> steps_saved_in(const Path& folder) {
  std::vector<int64_t> steps;
  if (!fs::is_directory(folder / kCheckpoints)) return steps;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / kCheckpoints)) {
    const std::string name = entry.path().filename();
    int64_t step = 0;
    if (name.starts_with(kStepPrefix))
      std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
    if (entry.path() == checkpoint_in(folder, step)) steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

Json json_if_whole(const Path& file) {
  return fs::is_regular_file(file) ? Json::parse(read_file(file), nullptr, false) : Json();
}

}  // namespace

Json RunFolder::read_record(const Path& path) {
  if (Json record = json_if_whole(path / kRecord); Identity::is_in(record)) return record;
  for (const int64_t step : steps_saved_in(path)) {
    Json manifest = json_if_whole(checkpoint_in(path, step) / kManifestFile);
    if (manifest.contains("run") && Identity::is_in(manifest["run"])) return manifest["run"];
  }
  return nullptr;
}

std::vector<Path> RunFolder::occupants(const Path& path) {
  std::vector<Path> found = model_files_in(path);
  for (const int64_t step : steps_saved_in(path)) found.push_back(checkpoint_in(path, step));
  for (const char* name : {kMetrics, kEvaluations, kRecord}) {
    if (fs::exists(path / name)) found.push_back(path / name);
  }
  return found;
}

bool RunFolder::is_own_name(const Path& name) {
  return name == kRecord || name == kMetrics || name == kEvaluations || name == kCheckpoints || name == kLock;
}

RunFolder::RunFolder(Path path, World& world) : path_(std::move(path)) {
  if (world.is_first() && !lock_.emplace(lock_path(path_), File::Mode::append).lock(false)) {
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
  if (lock_) write_json(path_ / kRecord, record);
}

void RunFolder::clear() const {
  if (!lock_) return;
  // The record goes first: without it, whatever a kill leaves here is never taken for a finished run.
  fs::remove(path_ / kRecord);
  for (const Path& occupant : occupants(path_)) fs::remove_all(occupant);
}

void RunFolder::open_logs(int64_t step, const Path& history) {
  if (!lock_) return;
  write_file_atomically(path_ / kMetrics, lines_up_to(step, history / kMetrics));
  metrics_.emplace(path_ / kMetrics, File::Mode::append);
  const std::string evaluations = lines_up_to(step, history / kEvaluations);
  if (!evaluations.empty() || fs::exists(path_ / kEvaluations))
    write_file_atomically(path_ / kEvaluations, evaluations);
}

void RunFolder::log_step(const Json& line) {
  if (metrics_) metrics_->write(to_line(line) + "\n");
}

void RunFolder::log_evaluation(const Json& line) {
  if (!lock_) return;
  if (!evaluations_) evaluations_.emplace(path_ / kEvaluations, File::Mode::append);
  evaluations_->write(to_line(line) + "\n");
}

void RunFolder::sync_logs() {
  if (metrics_) metrics_->sync();
  if (evaluations_) evaluations_->sync();
}

Path RunFolder::checkpoint_path(int64_t step) const {
  return checkpoint_in(path_, step);
}

std::vector<int64_t> RunFolder::checkpoint_steps() const {
  return steps_saved_in(path_);
}

void RunFolder::prune_checkpoints(int64_t step, int64_t count, int64_t also) const {
  if (!lock_ || !fs::is_directory(path_ / kCheckpoints)) return;
  int64_t kept = 0;
  for (const int64_t saved : checkpoint_steps()) {
    const bool recent = saved <= step && (count == 0 || kept++ < count);
    if (!recent && saved != also) remove_checkpoint(checkpoint_path(saved));
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(path_ / kCheckpoints)) {
    const bool ours = entry.path().filename().native().starts_with(kStepPrefix);
    if (ours && entry.path() == partial_path(Path(entry.path()).replace_extension())) fs::remove_all(entry.path());
  }
}

}  // namespace braid
