#include "model/export/export.h"

#include "base/log.h"
#include "cli/commands.h"
#include "cli/export_folder.h"
#include "model/gguf/export.h"
#include "model/source/from_options.h"
#include "train/resume.h"

namespace braid::cli {
namespace {

void export_as_hf(const config::Options& options) {
  if (options.type == "f16" || options.type == "q8_0")
    throw InputError("type: {} is for --format gguf; hf takes fp32 or bf16", options.type);
  const model::Pretrained pretrained = engine::open_for_inference(model::model_request(options));
  const ExportFolder folder(options.output_dir, [&] { train::check_export_folder(pretrained.source, options); });
  const DType dtype = options.type == "auto" ? model::stored_dtype(pretrained) : type_named(options.type);
  const model::ExportRequest request = model::export_request(pretrained.source, options.output_dir, dtype);
  model::export_stored(pretrained, request);
  log::note("Wrote the {} to {}, in {}.", pretrained.source.has_adapter() ? "adapter" : "model", options.output_dir,
            name_of(request.dtype));
}

void export_as_gguf(const config::Options& options) {
  const model::Pretrained pretrained = engine::open_for_inference(model::model_request(options));
  const ExportFolder folder(options.output_dir,
                            [&] { train::check_folder_has_no_run(pretrained.source, options.output_dir); });
  gguf::export_gguf(pretrained, {.model = options.model,
                                 .output_dir = options.output_dir,
                                 .overwrite_output_dir = options.overwrite_output_dir,
                                 .type = options.type});
}

}  // namespace

ExitStatus export_model(const config::Settings& settings) {
  settings.require("model");
  settings.require("output_dir");
  const config::Options& options = settings.options();
  if (options.format == "gguf") {
    export_as_gguf(options);
  } else {
    export_as_hf(options);
  }
  return kDone;
}

}  // namespace braid::cli
