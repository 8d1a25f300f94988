#include "cli/commands.h"
#include "cli/hardware.h"
#include "plan/suggestions.h"
#include "plan/report.h"
#include "train/planning.h"
#include "train/resolve.h"

namespace braid::cli {
namespace {

// train takes it as a config file, so it leaves out the defaults that train would refuse or warn of.
Json as_config(const Settings& settings, const Estimate& chosen) {
  Json options = options_to_json(chosen.options, kTrain);
  options["precision"] = name_of(chosen.strategy.precision);
  if (options["quantize"].is_null()) options["quantize"] = "none";
  if (!settings.is_set("eval_steps")) options.erase("eval_steps");
  if (chosen.options.task != "sft") options.erase("lora_dropout");
  if (chosen.options.max_steps) options.erase("num_train_epochs");
  for (const Option& option : area_named(kOtherToolsArea).options) options.erase(option.name);
  return options;
}

}  // namespace

ExitStatus plan(const Settings& settings) {
  const Options& options = settings.options();
  settings.require("model");
  const std::optional<Machine> described = described_hardware(settings);
  const Machine machine = described ? *described : local_machine(options);
  const auto ranks = static_cast<int>(machine.nodes * machine.ranks_per_node);
  check_training_settings(settings, ranks);
  if (described) check_mesh(described, options, {ranks, machine.ranks_per_node});
  const PreparedJob prepared = outline_job(settings, ranks);
  Problem problem = problem_on(prepared, machine, described.has_value());
  std::optional<std::string> reason = described ? std::nullopt : shortage_here(prepared, problem);
  if (!described && !reason) set_aside_output_space(prepared, problem);
  const Estimate chosen = choose_with_snapshots(problem);
  const std::vector<std::string> ways = chosen.fits() ? std::vector<std::string>() : suggestions(problem, chosen);
  if (!chosen.fits() && !reason) reason = refusal(problem, chosen, ways);

  if (!options.json) {
    fmt::print("{}\n{}\n", plan_page(problem, chosen), reason ? "Refused: " + *reason : "It fits.");
    return kDone;
  }
  Json answer = plan_metrics(problem, chosen);
  if (reason) answer.update({{"fits", false}, {"reason", *reason}, {"remedies", ways}});
  answer["ranks"] = ranks;
  answer["options"] = as_config(settings, chosen);
  fmt::print("{}\n", to_line(answer));
  return kDone;
}

}  // namespace braid::cli
