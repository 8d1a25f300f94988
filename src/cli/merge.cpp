#include "base/error.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/export_folder.h"
#include "engine/engine.h"
#include "model/export/export.h"
#include "model/hf/tower_tensors.h"
#include "model/source/from_options.h"
#include "train/resume.h"

namespace braid::cli {

ExitStatus merge(const config::Settings& settings) {
  settings.require("model");
  settings.require("output_dir");
  const config::Options& options = settings.options();
  model::Pretrained pretrained = engine::open_for_inference(model::model_request(options));
  if (model::adapts_tower(pretrained)) model::add_tower_if_any(pretrained);
  if (!pretrained.source.has_adapter())
    throw InputError("{} is not an adapter: it has no adapter_config.json", options.model);
  const ExportFolder folder(options.output_dir, [&] { train::check_export_folder(pretrained.source, options); });
  log::note("Merging the adapter {} with its base, {}, as a new model in {}.", options.model,
            pretrained.source.base_name, options.output_dir);
  if (options.save_dtype == "auto" && !pretrained.config.fp8_block.empty())
    log::note(
        "The base is in fp8, and the merge will be in fp32. --save-dtype base keeps fp8, which rounds the result.");
  const model::ExportType type = model::export_type(options.save_dtype, DType::f32);
  model::export_merged(pretrained, model::export_request(pretrained, options.output_dir, type));
  log::note("Wrote the model to {}.", options.output_dir);
  return kDone;
}

}  // namespace braid::cli
