#include "base/json.h"
#include "cli/commands.h"
#include "cli/doctor/report.h"

namespace braid::cli {

ExitStatus doctor(const config::Settings& settings) {
  const Json report = examine_machine(BRAID_VERSION, settings.options().verbose);
  fmt::print("{}", settings.options().json ? to_line(report) + "\n" : format_report(report));
  return kDone;
}

}  // namespace braid::cli
