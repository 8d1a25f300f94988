#include "pretrained/export.h"

#include "cli/commands.h"
#include "core/log.h"
#include "train/resume.h"

namespace braid::cli {

ExitStatus export_model(const Settings& settings) {
  settings.require("model");
  settings.require("output_dir");
  const Options& options = settings.options();
  const Pretrained pretrained = open_for_inference(options);
  check_folder_takes_export(pretrained.source, options);
  ExportRequest request = export_request(pretrained.source, options, DType::f32);
  request.dtype = options.type == "auto" ? own_type(pretrained) : type_named(options.type);
  export_stored(pretrained, request);
  log::note("Wrote the {} to {}, in {}.", pretrained.source.has_adapter() ? "adapter" : "model", options.output_dir,
            name_of(request.dtype));
  return kDone;
}

}  // namespace braid::cli
