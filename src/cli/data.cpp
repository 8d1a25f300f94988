#include <algorithm>
#include <cstdlib>

#include <unistd.h>

#include "base/log.h"
#include "cli/commands.h"
#include "data/from_options.h"
#include "data/load_data.h"
#include "data/packing/mix.h"
#include "data/sample_view.h"
#include "model/source/from_options.h"

namespace braid::cli {
namespace {

constexpr int64_t kRowsOnTerminal = 5;

void print_json(const data::Dataset& dataset, data::RowKind kind, const vision::ImageSupport& images) {
  const auto line_of = [&](int64_t row) {
    Json line{{"input_ids", images.model_ids(dataset[row].tokens)}, {"labels", dataset[row].labels}};
    for (const vision::SharedImage& image : images.index->images_in(dataset[row].tokens))
      line["images"].push_back(image->source());
    if (kind == data::RowKind::unpaired) line["label"] = dataset.row(row).feedback.is_desirable;
    return line;
  };
  const int64_t sides = dataset.grouping().size;
  for (int64_t row = 0; row < dataset.size(); row += sides)
    fmt::print("{}\n",
               to_line(sides == 1 ? line_of(row) : Json{{"chosen", line_of(row)}, {"rejected", line_of(row + 1)}}));
}

std::string describe_image(const vision::Image& image) {
  const vision::Layout& layout = image.layout;
  return fmt::format("Image: {}, {} x {} pixels, seen as {} of {} x {}", data::printable(image.name()),
                     image.size.width, image.size.height, log::counted(layout.views(), "view"), layout.view.width,
                     layout.view.height);
}

void print_views(const data::Dataset& dataset, data::RowKind kind, const text::Tokenizer* tokenizer,
                 const vision::ImageIndex& images, bool all_asked_for) {
  const bool on_terminal = isatty(STDOUT_FILENO) != 0;
  const bool colour = on_terminal && std::getenv("NO_COLOR") == nullptr;
  const int64_t shown = on_terminal && !all_asked_for
                            ? std::min(dataset.size(), kRowsOnTerminal * dataset.grouping().size)
                            : dataset.size();
  for (int64_t row = 0; row < shown; ++row) {
    const data::Sample sample = dataset[row];
    const char* side = "";
    if (kind == data::RowKind::pair) side = row % 2 == 0 ? ", chosen" : ", rejected";
    if (kind == data::RowKind::unpaired)
      side = dataset.row(row).feedback.is_desirable ? ", desirable" : ", undesirable";
    fmt::print("--- {}{}: {} tokens, {} trained\n", dataset.origin(row), side, sample.tokens.size(),
               sample.label_count());
    for (const vision::SharedImage& image : images.images_in(sample.tokens)) fmt::print("{}\n", describe_image(*image));
    fmt::print("{}\n", data::view_sample(sample, tokenizer, colour));
  }
  if (shown < dataset.size()) fmt::print("--- and {} more: pipe to a pager to see all\n", dataset.size() - shown);
}

}  // namespace

ExitStatus data(const config::Settings& settings) {
  settings.require("model");
  settings.require("data");
  const config::Options& options = settings.options();
  if (config::task_of(options).rows == data::RowKind::prompt && settings.is_set("train_on"))
    throw InputError("train_on has no effect under task {}", options.task);
  if (settings.is_set("distill_on") && !config::task_of(options).has_teacher)
    throw InputError("distill_on has no effect under task {}", options.task);
  const model::ModelSource source = model::find_model(model::model_request(options), hub::Files::without_weights);
  const std::optional<text::TextFormat> text = model::find_text_format(source, std::time(nullptr));
  const data::DataRequest request = data::data_request(options, model::limits_of(source));
  const auto [in_file_order, report] = data::load_data(request, text ? &*text : nullptr);
  data::refuse_unused_options(request, report);
  const data::Dataset dataset = data::mix_sources(in_file_order, request.reading);
  if (options.json) {
    print_json(dataset, request.kind, *source.images);
    log::line(report.summary(in_file_order));
  } else {
    print_views(dataset, request.kind, text ? &text->tokenizer : nullptr, *source.images->index,
                options.max_samples.has_value());
    fmt::print("{}\n", report.summary(in_file_order));
    for (const int32_t id : report.stop_ids) {
      fmt::print("The model learns to stop at {} (id {})\n", data::printable(text->tokenizer.decode({&id, 1}, false)),
                 id);
    }
  }
  return kDone;
}

}  // namespace braid::cli
