#include "plan/measure.h"

#include "base/json.h"
#include "cli/commands.h"

namespace braid::cli {

ExitStatus measure(const config::Settings& settings) {
  fmt::print("{}\n", plan::measure_machine(settings.options()).to_json().dump(2));
  return kDone;
}

}  // namespace braid::cli
