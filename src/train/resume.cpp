#include "train/resume.h"

#include <fmt/ranges.h>

#include "core/log.h"

namespace braid {
namespace {

constexpr std::string_view kAdvice = "Choose another output_dir, or replace what is there with --overwrite-output-dir";

bool names_checkpoint(const Options& options) {
  return options.resume != "auto" && options.resume != "never";
}

void check_same_run(const Job& job, const Checkpoint& checkpoint) {
  const std::vector<std::string> differences = job.identity.differences_from(Identity::from_json(checkpoint.run()));
  if (differences.empty()) return;
  throw InputError("the checkpoint {} is from another run:\n  {}", checkpoint.folder(), fmt::join(differences, "\n  "));
}

std::optional<Checkpoint> newest_whole_checkpoint(const RunFolder& folder) {
  const std::vector<int64_t> steps = folder.checkpoint_steps();
  for (const int64_t step : steps) {
    try {
      return Checkpoint(folder.checkpoint_path(step));
    } catch (const DamagedCheckpoint& damage) {
      log::warn("{}", damage.what());
    }
  }
  if (steps.empty()) return std::nullopt;
  throw InputError("every checkpoint in {} is damaged. Start again with --resume never --overwrite-output-dir",
                   folder.path());
}

}  // namespace

std::time_t first_start(const Options& options) {
  if (names_checkpoint(options)) {
    if (!std::filesystem::exists(Path(options.resume) / "manifest.json")) {
      if (RunFolder::read_record(options.output_dir).is_null()) {
        throw InputError("resume must be auto, never or a checkpoint's folder, and {} has no manifest.json",
                         options.resume);
      }
    } else {
      return read_json_object(Path(options.resume) / "manifest.json")
          .value("/run/started"_json_pointer, std::time(nullptr));
    }
  }
  const Json record = options.resume == "never" ? Json() : RunFolder::read_record(options.output_dir);
  return record.is_null() ? std::time(nullptr) : record.at("started").get<std::time_t>();
}

void check_folder_is_ours(const Options& options) {
  const std::vector<Path> occupants = RunFolder::occupants(options.output_dir);
  if (occupants.empty() || options.overwrite_output_dir || !RunFolder::read_record(options.output_dir).is_null())
    return;
  throw InputError("{} already holds {}, and no record of a Braid run. {}", options.output_dir, occupants[0].filename(),
                   kAdvice);
}

Start decide_start(const Job& job, const RunFolder& folder) {
  const Options& options = job.options;
  const Json record = RunFolder::read_record(folder.path());
  std::vector<std::string> differences;
  if (!record.is_null()) differences = job.identity.differences_from(Identity::from_json(record));
  if (!record.is_null() && options.resume == "never") differences.emplace_back("resume is never");
  if (!differences.empty() && !options.overwrite_output_dir) {
    throw InputError("{} holds another run:\n  {}\n{}", folder.path(), fmt::join(differences, "\n  "), kAdvice);
  }

  Start start{.clear_first = record.is_null() || !differences.empty()};
  // A named checkpoint is where the command's first start began. The same command again goes on from there.
  const bool begun =
      !start.clear_first && (!names_checkpoint(options) || record.value("resumed_from", "") == options.resume);
  start.finished = begun && record.at("status") == "finished";
  if (begun && !start.finished) start.checkpoint = newest_whole_checkpoint(folder);
  if (names_checkpoint(options) && !start.finished && !start.checkpoint) start.checkpoint.emplace(options.resume);
  if (start.checkpoint) check_same_run(job, *start.checkpoint);
  return start;
}

}  // namespace braid
