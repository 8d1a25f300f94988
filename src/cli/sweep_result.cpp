#include "cli/sweep_result.h"

#include "base/json.h"
#include "base/log.h"
#include "checkpoint/storage/checkpoint_folders.h"
#include "checkpoint/storage/written_files.h"
#include "train/report/logs.h"
#include "train/report/page.h"

namespace braid::cli {
namespace {

constexpr const char* kSweepFile = "sweep.json";
constexpr const char* kBestLink = "best";

bool is_better(double score, double other, config::Metric metric) {
  return metric.is_maximised ? score > other : score < other;
}

// Returns the evaluation of the weights that the run exported, which are not always those of its best step.
std::optional<double> score_of_export(const Path& run, config::Metric metric) {
  const bool exports_best =
      read_json_object(run / checkpoint::kRecordFile).at("options").value("load_best_model_at_end", false);
  std::optional<double> score;
  train::for_each_logged(run / checkpoint::kEvaluationsFile, [&](int64_t step, const Json& line) {
    const Json* logged = find_member(line, metric.name);
    if (!exports_best) score.reset();
    if (step > 0 && logged != nullptr && (!score || is_better(logged->get<double>(), *score, metric)))
      score = logged->get<double>();
  });
  return score;
}

std::string_view status_of_exit(int exit_status) {
  if (exit_status == kDone) return "finished";
  if (exit_status == kStoppedAndSaved) return "stopped";
  return exit_status == kBadInput ? "refused" : "failed";
}

Json evaluated_rows(const Path& run) {
  return read_json_object(run / checkpoint::kRecordFile).value("eval_fingerprint", Json());
}

}  // namespace

bool has_finished(const Path& run) {
  const Json record = try_read_json(run / checkpoint::kRecordFile);
  return record.contains("status") && record["status"] == "finished";
}

void SweepResult::check_folder(const Path& folder) {
  namespace fs = std::filesystem;
  if (fs::exists(folder / checkpoint::kRecordFile))
    throw InputError("{} holds a training run; choose another output_dir", folder);
  const checkpoint::WrittenFiles written(folder);
  written.refuse_others(std::array{folder / kSweepFile});
  std::vector<Path> others;
  const fs::file_status link = fs::symlink_status(folder / kBestLink);
  if (fs::exists(link) && !(fs::is_symlink(link) && written.has(kSweepFile))) others.emplace_back(kBestLink);
  if (fs::exists(folder / train::kReportFile) && !train::is_report(folder / train::kReportFile))
    others.emplace_back(train::kReportFile);
  if (!others.empty()) throw checkpoint::foreign_files_error(folder, others);
}

void SweepResult::add(const GridPoint& point, int exit_status) {
  runs_.push_back({point, status_of_exit(exit_status),
                   exit_status == kDone ? score_of_export(folder_ / point.name, metric_) : std::nullopt});
}

void SweepResult::keep_earlier_runs() {
  const Json earlier = try_read_json(folder_ / kSweepFile);
  if (!earlier.contains("runs")) return;
  const std::optional<Path> newly_scored = best();
  for (const Json& entry : earlier["runs"]) {
    const GridPoint point{.name = entry.at("folder"), .values = entry.at("values")};
    const auto own = std::ranges::find(runs_, point.name, [](const Run& run) { return run.point.name; });
    const Path run = folder_ / point.name;
    if ((own != runs_.end() && own->status != "refused") || !has_finished(run)) continue;
    if (newly_scored && evaluated_rows(run) != evaluated_rows(*newly_scored)) {
      log::warn("{} is left out, since it was evaluated on other rows", run);
      continue;
    }
    if (own != runs_.end()) runs_.erase(own);
    add(point, kDone);
  }
}

std::optional<Path> SweepResult::best() const {
  std::optional<Path> best;
  double best_score = 0;
  for (const Run& run : runs_) {
    if (!run.score || (best && !is_better(*run.score, best_score, metric_))) continue;
    best = folder_ / run.point.name;
    best_score = *run.score;
  }
  return best;
}

int64_t SweepResult::count(std::string_view status) const {
  return std::ranges::count(runs_, status, &Run::status);
}

void SweepResult::write() const {
  const std::optional<Path> best_run = best();
  Json record{{"metric", fmt::format("eval/{}", metric_.name)},
              {"best", best_run ? Json(best_run->filename()) : Json()},
              {"runs", Json::array()}};
  std::vector<Path> reported;
  for (const auto& [point, status, score] : runs_) {
    record["runs"].push_back({{"folder", point.name},
                              {"values", point.values},
                              {"status", status},
                              {"score", score ? Json(*score) : Json()}});
    // The folder of a run that was refused may hold another run.
    if (status != "refused" && std::filesystem::exists(folder_ / point.name / checkpoint::kRecordFile))
      reported.push_back(folder_ / point.name);
  }
  checkpoint::WrittenFiles(folder_).add(std::array{Path(kSweepFile)});
  write_json(folder_ / kSweepFile, record);
  if (!reported.empty()) train::write_report(reported, folder_ / train::kReportFile);
  std::filesystem::remove(folder_ / kBestLink);
  std::error_code no_links;
  if (best_run) std::filesystem::create_directory_symlink(best_run->filename(), folder_ / kBestLink, no_links);
  if (no_links) log::warn("{} cannot be made: {}", folder_ / kBestLink, no_links.message());
}

void SweepResult::show() const {
  size_t width = 3;
  for (const Run& run : runs_) width = std::max(width, run.point.name.size());
  log::note("\n{:<{}}  evaluation {}", "run", width, metric_.name);
  const std::optional<Path> best_run = best();
  for (const auto& [point, status, score] : runs_) {
    log::note("{:<{}}  {}{}", point.name, width, score ? fmt::format("{:.4f}", *score) : std::string(status),
              best_run == folder_ / point.name ? "  the best" : "");
  }
}

}  // namespace braid::cli
