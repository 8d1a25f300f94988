#include "cli/commands.h"
#include "data/model_source.h"

namespace braid::cli {

ExitStatus download(const Settings& settings) {
  settings.require("model");
  const ModelSource source = find_model(settings.options(), hub::Files::all);
  fmt::print("{}\n", source.adapter.empty() ? source.base : source.adapter);
  return kDone;
}

}  // namespace braid::cli
