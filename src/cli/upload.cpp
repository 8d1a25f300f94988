#include "train/clients/upload.h"

#include "cli/commands.h"

namespace braid::cli {

ExitStatus upload(const config::Settings& settings) {
  settings.require("model");
  settings.require("hub_model_id");
  const Path folder = settings.options().model;
  // A run or an export that is under way may replace the files while they are read.
  std::optional<File> lock = std::filesystem::is_directory(folder) ? open_if_there(folder / ".lock") : std::nullopt;
  if (lock && !lock->lock(false)) throw InputError("another command is writing to {} now", folder);
  fmt::print("{}\n", train::upload_model(folder, train::HubRepository::of(settings.options(), folder)));
  return kDone;
}

}  // namespace braid::cli
