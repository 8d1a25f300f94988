#include "cli/commands.h"
#include "train/report/page.h"

namespace braid::cli {

ExitStatus report(const Settings& settings) {
  settings.require("runs");
  const Options& options = settings.options();
  const Path folder = options.output_dir.empty() ? "." : options.output_dir;
  make_output_dir(folder);
  const Path page = (folder / kReportFile).lexically_normal();
  write_report(std::vector<Path>(options.runs.begin(), options.runs.end()), page);
  fmt::print("{}\n", page);
  return kDone;
}

}  // namespace braid::cli
