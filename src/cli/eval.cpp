#include <cmath>

#include "cli/commands.h"
#include "core/error.h"
#include "core/log.h"
#include "train/evaluate.h"

namespace braid::cli {
namespace {

std::string in_words(const LossSum& loss) {
  return fmt::format("loss {:.6f}  perplexity {:.4f}  over {} label tokens", loss.mean(), std::exp(loss.mean()),
                     loss.labels);
}

}  // namespace

ExitStatus eval(const Settings& settings) {
  settings.require("model");
  settings.require("data");
  const Options& options = settings.options();
  Pretrained pretrained = open_for_inference(options);
  const std::optional<TextFormat> text = find_text_format(pretrained.source, std::time(nullptr));
  const auto [dataset, report] = load_data(data_request(pretrained.source, options), text ? &*text : nullptr);
  log::line(report.summary(dataset));

  World alone;
  Engine engine(std::move(pretrained), options, alone);
  const Evaluation evaluation = evaluate(engine, dataset);
  if (!std::isfinite(evaluation.total.sum)) throw RunError("the loss is not finite; are the model's weights damaged?");
  Json result = evaluation.total.to_json();
  for (int64_t row = 0; options.per_row && row < dataset.size(); ++row) {
    if (!options.json) fmt::print("{}: {}\n", dataset.origin(row), in_words(evaluation.rows[row]));
    result["rows"].emplace_back(evaluation.rows[row].to_json())["origin"] = dataset.origin(row);
  }
  fmt::print("{}\n", options.json ? to_line(result) : in_words(evaluation.total));
  return kDone;
}

}  // namespace braid::cli
