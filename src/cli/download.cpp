#include "cli/commands.h"
#include "data/model_source.h"

namespace braid::cli {

ExitStatus download(const Settings& settings) {
  settings.require("model");
  if (const std::string& name = settings.options().model; name.starts_with(kHubPrefix)) {
    for (const char* option : {"model_revision", "base_model"}) {
      if (settings.is_set(option)) throw InputError("{} is for models; a data set's revision is NAME@REVISION", option);
    }
    for (const DataFile& file : files_of(name)) fmt::print("{}\n", file.path);
    return kDone;
  }
  const ModelSource source = find_model(settings.options(), hub::Files::all);
  fmt::print("{}\n", source.adapter.empty() ? source.base : source.adapter);
  return kDone;
}

}  // namespace braid::cli
