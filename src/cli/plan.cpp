#include "cli/commands.h"
#include "config/recipes.h"
#include "core/environment.h"
#include "launch/cpus.h"
#include "launch/seat.h"
#include "plan/measure.h"
#include "plan/remedies.h"
#include "plan/report.h"
#include "pretrained/engine.h"
#include "train/planning.h"
#include "train/resolve.h"
#include "train/worker.h"

namespace braid::cli {
namespace {

// A user who says where ranks run means this machine.
std::optional<Machine> described_hardware(const Settings& settings) {
  const Options& options = settings.options();
  const bool placed = settings.is_set("device") || ranks_asked(options) || options.nnodes;
  const bool by_recipe = options.hardware.empty() && !options.recipe.empty() && !placed;
  const std::string name = by_recipe ? find_recipe(options.recipe).hardware : options.hardware;
  if (name.empty() || name == "here") return std::nullopt;
  if (options.device != "auto") throw InputError("device has no effect with hardware {}", name);
  Machine machine = described_machine(name);
  const int64_t ranks = ranks_asked(options).value_or(machine.ranks_per_node);
  if (!machine.on_cpu() && ranks > machine.ranks_per_node)
    throw InputError("{} ranks are asked for on a node, and {} has {} GPUs on each", ranks, name,
                     machine.ranks_per_node);
  if (machine.on_cpu()) {
    for (double* rate : {&machine.fp32_flops, &machine.narrow_flops}) *rate *= 1.0 * machine.ranks_per_node / ranks;
  }
  machine.ranks_per_node = ranks;
  machine.nodes = options.nnodes.value_or(machine.nodes);
  return machine;
}

// As its first worker would find it.
Machine local_machine(Options options) {
  const NodePlan node = plan_node(options, std::nullopt);
  if (!options.threads && node.ranks > 1 && variable("OMP_NUM_THREADS").empty())
    options.threads = std::ssize(share_of_cores(read_cpus().cores, 0, node.ranks));
  Machine machine = this_machine(options);
  machine.name = fmt::format("this machine ({})", machine.name);
  machine.ranks_per_node = node.ranks;
  machine.nodes = options.nnodes.value_or(1);
  return machine;
}

// train takes it as a config file, so it leaves out the defaults that train would refuse or warn of.
Json as_config(const Settings& settings, const Estimate& chosen) {
  Json options = options_to_json(chosen.options, kTrain);
  options["precision"] = name_of(chosen.strategy.precision);
  if (options["quantize"].is_null()) options["quantize"] = "none";
  if (!settings.is_set("eval_steps")) options.erase("eval_steps");
  if (chosen.options.task != "sft") options.erase("lora_dropout");
  if (chosen.options.max_steps) options.erase("num_train_epochs");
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
  const PreparedJob prepared = outline_job(settings, ranks);
  Problem problem = problem_of(
      prepared, machine, described ? imagined_context(machine, options) : ops::open_context(device_request(options)));
  std::optional<std::string> reason = described ? std::nullopt : shortage_here(prepared, problem);
  if (!described && !reason) set_aside_output_space(prepared, problem);
  const Estimate chosen = choose_with_snapshots(problem);
  const std::vector<std::string> ways = chosen.fits() ? std::vector<std::string>() : remedies(problem, chosen);
  if (!chosen.fits() && !reason) reason = refusal(problem, chosen, ways);

  if (!options.json) {
    fmt::print("{}\n{}\n", plan_page(problem, chosen), reason ? "Refused: " + *reason : "It fits.");
    return kDone;
  }
  Json answer = plan_figures(problem, chosen);
  if (reason) answer.update({{"fits", false}, {"reason", *reason}, {"remedies", ways}});
  answer["ranks"] = ranks;
  answer["options"] = as_config(settings, chosen);
  fmt::print("{}\n", to_line(answer));
  return kDone;
}

}  // namespace braid::cli
