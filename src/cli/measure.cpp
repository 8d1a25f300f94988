#include "plan/measure.h"

#include "cli/commands.h"
#include "base/json.h"

namespace braid::cli {

ExitStatus measure(const Settings& settings) {
  fmt::print("{}\n", measure_machine(settings.options()).to_json().dump(2));
  return kDone;
}

}  // namespace braid::cli
