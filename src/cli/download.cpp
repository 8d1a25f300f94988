#include "cli/commands.h"
#include "model/architectures/read_config.h"
#include "model/source/from_options.h"

namespace braid::cli {
namespace {

// Checks only the architecture. The rest of the config is left to the command that opens the model, whose options may
// change it.
void refuse_unknown_architecture(const config::Options& options) {
  const model::ModelSource source = model::find_model(model::model_request(options), hub::Files::without_weights);
  const Json config = model::overridden(source.config, source.overrides);
  model::ConfigReader reader(config, source.base / "config.json");
  if (config.contains("model_type")) model::find_architecture(reader);
}

}  // namespace

ExitStatus download(const config::Settings& settings) {
  settings.require("model");
  if (const std::string& name = settings.options().model; name.starts_with(data::kHubPrefix)) {
    for (const char* option : {"model_revision", "base_model", "model_overrides"}) {
      if (settings.is_set(option)) throw InputError("{} is for models; a data set's revision is NAME@REVISION", option);
    }
    for (const data::DataFile& file : data::files_of(name)) fmt::print("{}\n", file.path);
    return kDone;
  }
  const std::function<void()> check_config = [&] { refuse_unknown_architecture(settings.options()); };
  const model::ModelSource source =
      model::find_model(model::model_request(settings.options()), {.has_weights = true, .check_config = &check_config});
  const Path& base = source.gguf.empty() ? source.base : source.gguf;
  fmt::print("{}\n", source.adapter.empty() ? base : source.adapter);
  return kDone;
}

}  // namespace braid::cli
