#include "plan/measure.h"

#include "base/json.h"
#include "cli/commands.h"
#include "plan/from_options.h"

namespace braid::cli {

ExitStatus measure(const config::Settings& settings) {
  fmt::print("{}\n", plan::measure_machine(plan::measure_config(settings.options())).to_json().dump(2));
  return kDone;
}

}  // namespace braid::cli
