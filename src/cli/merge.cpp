#include "cli/commands.h"
#include "core/error.h"
#include "core/log.h"
#include "pretrained/engine.h"
#include "pretrained/export.h"
#include "train/run_folder.h"

namespace braid::cli {

ExitStatus merge(const Settings& settings) {
  settings.require("model");
  settings.require("output_dir");
  const Options& options = settings.options();
  const Pretrained pretrained = open_for_inference(options);
  if (pretrained.source.adapter.empty())
    throw InputError("{} is not an adapter: it has no adapter_config.json", options.model);
  check_output_folder(pretrained.source, options.output_dir);
  if (!RunFolder::read_record(options.output_dir).is_null()) {
    throw InputError("{} holds a training run; choose another output_dir", options.output_dir);
  }
  if (const auto files = model_files_in(options.output_dir); !files.empty() && !options.overwrite_output_dir) {
    throw InputError("{} already holds {}. Choose another output_dir, or replace it with --overwrite-output-dir",
                     options.output_dir, files[0].filename());
  }
  log::note("Merging {} into {}.", pretrained.source.adapter, pretrained.source.base);
  export_merged(pretrained, export_request(pretrained.source, options, DType::f32));
  log::note("Wrote the model to {}.", options.output_dir);
  return kDone;
}

}  // namespace braid::cli
