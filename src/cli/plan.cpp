#include "cli/commands.h"
#include "cli/hardware.h"
#include "engine/from_options.h"
#include "plan/report.h"
#include "plan/suggestions.h"
#include "train/planning.h"
#include "train/resolve.h"

namespace braid::cli {
namespace {

// Returns the chosen options as a config file for `braid train`, without the defaults that it would refuse or warn
// about.
Json as_config(const config::Settings& settings, const train::Job& job, const plan::Estimate& chosen) {
  Json options = config::options_to_json(engine::with_layout(job.options, chosen.layout), config::kTrain);
  options["precision"] = name_of(chosen.strategy.precision);
  if (options["quantize"].is_null()) options["quantize"] = "none";
  if (!settings.is_set("eval_steps")) options.erase("eval_steps");
  if (!job.task().applies_dropout) options.erase("lora_dropout");
  if (job.options.max_steps) options.erase("num_train_epochs");
  for (const config::Option& option : config::area_named(config::kOtherToolsArea).options) options.erase(option.name);
  return options;
}

}  // namespace

ExitStatus plan(const config::Settings& settings) {
  const config::Options& options = settings.options();
  settings.require("model");
  const std::optional<plan::Machine> described = described_hardware(settings);
  const plan::Machine machine = described ? *described : local_machine(options);
  const auto ranks = static_cast<int>(machine.nodes * machine.ranks_per_node);
  train::check_training_settings(settings, ranks);
  if (described) check_mi300x_mesh(described, options, {ranks, machine.ranks_per_node});
  const train::PreparedJob prepared = train::prepare_job_for_planning(settings, ranks);
  plan::Problem problem = problem_on(prepared, machine, described.has_value());
  std::optional<std::string> reason = described ? std::nullopt : train::find_resource_shortage(prepared, problem);
  if (!described && !reason) train::reserve_output_space(prepared, problem);
  const plan::Estimate chosen = train::choose_with_snapshots(problem);
  const std::vector<std::string> suggestions =
      chosen.fits() ? std::vector<std::string>() : plan::suggestions(problem, chosen);
  if (!chosen.fits() && !reason) reason = plan::refusal(problem, chosen, suggestions);

  if (!options.json) {
    fmt::print("{}\n{}\n", plan::plan_page(problem, chosen), reason ? "Refused: " + *reason : "It fits.");
    return kDone;
  }
  Json result = plan::plan_metrics(problem, chosen);
  if (reason) result.update({{"fits", false}, {"reason", *reason}, {"remedies", suggestions}});
  result["ranks"] = ranks;
  result["options"] = as_config(settings, prepared.job, chosen);
  fmt::print("{}\n", to_line(result));
  return kDone;
}

}  // namespace braid::cli
