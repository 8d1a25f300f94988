#include "cli/commands.h"
#include "core/log.h"
#include "data/model_source.h"

namespace braid::cli {

ExitStatus data(const Settings& settings) {
  settings.require("model");
  settings.require("data");
  const Options& options = settings.options();
  const ModelSource source = find_model(options, hub::Files::without_weights);
  const std::optional<TextFormat> text = find_text_format(source, options, std::time(nullptr));
  const auto [dataset, report] = load_data(data_request(source, options), text ? &*text : nullptr);
  for (int64_t row = 0; row < dataset.size(); ++row) {
    fmt::print("{}\n", to_line({{"input_ids", dataset[row].tokens}, {"labels", dataset[row].labels}}));
  }
  log::line(report.summary(dataset));
  return kDone;
}

}  // namespace braid::cli
