#include "model/export/export.h"

#include "base/log.h"
#include "cli/commands.h"
#include "cli/export_folder.h"
#include "data/from_options.h"
#include "data/load_data.h"
#include "engine/from_options.h"
#include "model/gguf/export.h"
#include "model/hf/tower_tensors.h"
#include "model/source/from_options.h"
#include "train/resume.h"
#include "train/tasks/divergence.h"

namespace braid::cli {
namespace {

void check_export_settings(const config::Settings& settings) {
  settings.require("model");
  settings.require("output_dir");
  const config::Options& options = settings.options();
  const bool is_16_or_32_bits = options.type == "auto" || options.type == "fp32" || options.type == "bf16";
  if (options.format != "hf" && options.type == "base") throw InputError("type: base is for --format hf");
  if (options.format == "hf" && !is_16_or_32_bits && options.type != "base")
    throw InputError("type: {} is for --format gguf; hf takes fp32 or bf16, or base", options.type);
  if (options.format == "gguf-adapter" && !is_16_or_32_bits && options.type != "f16")
    throw InputError("type: {} is for --format gguf; gguf-adapter takes fp32, f16 or bf16", options.type);
  if (options.format == "gguf-adapter" && !options.check_data.empty())
    throw InputError("check_data is for the formats gguf and hf. To measure the adapter, use braid eval");
  for (const char* name : {"json", "device", "threads", "dataset_config", "text_unit", "columns", "prompt_template",
                           "answer_template", "placeholders", "max_samples", "max_length", "skip_bad_rows"}) {
    if (settings.is_set(name) && options.check_data.empty())
      throw InputError("{} has no effect without check_data", name);
  }
}

// These two return what they wrote, as `--model` would name it.
Path export_as_hf(const model::Pretrained& pretrained, const config::Options& options) {
  const model::ExportType type = options.type == "auto"
                                     ? model::stored_export_type(pretrained)
                                     : model::export_type(options.type, model::stored_dtype(pretrained));
  model::check_save_dtype(pretrained, options.type);
  const ExportFolder folder(options.output_dir, [&] { train::check_export_folder(pretrained.source, options); });
  model::export_stored(pretrained, model::export_request(pretrained, options.output_dir, type));
  log::note("Wrote the {} to {}, in {}.", pretrained.source.has_adapter() ? "adapter" : "model", options.output_dir,
            type.is_as_base ? "each tensor's original type" : name_of(type.dtype));
  return options.output_dir;
}

Path export_as_gguf(const model::Pretrained& pretrained, const config::Options& options) {
  const ExportFolder folder(options.output_dir,
                            [&] { train::check_folder_has_no_run(pretrained.source, options.output_dir); });
  const gguf::ExportOptions wanted{.model = options.model,
                                   .output_dir = options.output_dir,
                                   .overwrite_output_dir = options.overwrite_output_dir,
                                   .type = options.type,
                                   .will_be_read = !options.check_data.empty()};
  return options.format == "gguf" ? gguf::export_gguf(pretrained, wanted)
                                  : gguf::export_gguf_adapter(pretrained, wanted);
}

data::Dataset rows_to_check(const model::ModelSource& source, config::Options options) {
  options.data = options.check_data;
  const std::optional<text::TextFormat> format = model::find_text_format(source, std::time(nullptr));
  const data::DataRequest request = data::data_request(options, model::limits_of(source));
  data::LoadedData data = data::load_data(request, format ? &*format : nullptr);
  data::refuse_unused_options(request, data.report);
  if (data.report.images > 0) throw InputError("check_data compares the text models, and these rows have images");
  log::line(data.report.summary(data.dataset));
  return std::move(data.dataset);
}

// Both models compute in fp32, so that all of the difference is the export's.
void report_what_was_lost(model::Pretrained source, const Path& written, const data::Dataset& rows,
                          config::Options options) {
  options.precision = "fp32";
  comm::World single_rank;
  ops::start_host(options.threads);
  engine::Engine before(std::move(source), engine::engine_config(options), single_rank);
  engine::Engine after(engine::open_for_inference({.model = written}), engine::engine_config(options), single_rank);
  const auto [loss_before, loss_after, kl, same_top_token, labels] = train::divergence(before, after, rows);
  if (!std::isfinite(loss_before + loss_after))
    throw RunError("the loss is not finite; are the model's weights damaged?");
  if (options.json) {
    fmt::print("{}\n", to_line({{"loss_before", loss_before},
                                {"loss_after", loss_after},
                                {"kl", kl},
                                {"same_top_token", same_top_token},
                                {"labels", labels}}));
  } else {
    fmt::print("loss_before {:.4f}  loss_after {:.4f}  kl {:.5f}  same_top_token {:.4f}  over {} label tokens\n",
               loss_before, loss_after, kl, same_top_token, labels);
  }
}

}  // namespace

ExitStatus export_model(const config::Settings& settings) {
  check_export_settings(settings);
  const config::Options& options = settings.options();
  model::Pretrained pretrained = engine::open_for_inference(model::model_request(options));
  // The rows are read first, so that a bad file is refused before anything is written.
  const data::Dataset rows = options.check_data.empty() ? data::Dataset() : rows_to_check(pretrained.source, options);
  if (options.format == "gguf") model::add_tower_if_any(pretrained);
  const Path written = options.format == "hf" ? export_as_hf(pretrained, options) : export_as_gguf(pretrained, options);
  if (!options.check_data.empty()) report_what_was_lost(std::move(pretrained), written, rows, options);
  return kDone;
}

}  // namespace braid::cli
