#include "cli/commands.h"
#include "train/report/page.h"

namespace braid::cli {

ExitStatus report(const config::Settings& settings) {
  settings.require("runs");
  const config::Options& options = settings.options();
  const Path folder = options.output_dir.empty() ? "." : options.output_dir;
  make_output_dir(folder);
  const Path page = (folder / train::kReportFile).lexically_normal();
  train::write_report(std::vector<Path>(options.runs.begin(), options.runs.end()), page);
  fmt::print("{}\n", page);
  return kDone;
}

}  // namespace braid::cli
