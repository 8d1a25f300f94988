#include "train/tasks/task_options.h"

#include "base/json.h"
#include "base/log.h"
#include "train/tasks/generation_eval.h"

namespace braid::train {

std::vector<std::string> task_problems(const config::Settings& settings) {
  const config::Options& options = settings.options();
  const bool grpo = options.task == "grpo";
  const bool dpo = options.task == "dpo";
  std::vector<std::string> problems;
  const auto refuse_if = [&](bool wrong, std::string problem) {
    if (wrong) problems.push_back(std::move(problem));
  };
  for (const config::Option& option : config::area_named("GRPO and DPO").options) {
    const bool for_both = option.name == "beta" || option.name == "loss_type";
    const bool applies = grpo || (dpo && for_both) || option.name.starts_with("reward");
    refuse_if(!applies && config::option_value(options, option) != config::option_value({}, option),
              fmt::format("{} has no effect under task {}; it is for grpo{}", option.name, options.task,
                          for_both ? " and dpo" : ""));
  }
  const bool is_pair_loss = options.loss_type == "sigmoid" || options.loss_type == "ipo";
  refuse_if((grpo && is_pair_loss) || (dpo && !is_pair_loss && !options.loss_type.empty()),
            fmt::format("loss_type {} is not for task {}, which takes {}", options.loss_type, options.task,
                        grpo ? "dapo, grpo or dr_grpo" : "sigmoid or ipo"));
  refuse_if(dpo && options.beta == 0, "beta must be above 0 under task dpo");
  refuse_if(grpo && options.reward.empty(), "task grpo needs a reward");
  const bool evaluates = !options.eval_data.empty() || options.val_split > 0;
  refuse_if(!grpo && !evaluates && !options.reward.empty(),
            fmt::format("under task {}, reward only scores evaluations, so it needs eval_data or val_split. To train "
                        "on it, set task grpo",
                        options.task));
  refuse_if((grpo && options.train_on != "assistant") || (dpo && options.train_on == "all"),
            fmt::format("train_on {} has no place under task {}, which trains on what follows the prompt",
                        options.train_on, options.task));
  refuse_if(
      (grpo || dpo) && options.lora_dropout > 0,
      fmt::format("task {} runs with no dropout, since it compares log-probs between passes; leave lora_dropout at 0",
                  options.task));
  refuse_if(!GenerationEval::are_asked_for(options) && (options.max_sequences || options.gather_for_generation),
            "max_sequences and gather_for_generation have no effect on a run that generates nothing");
  return problems;
}

void warn_of_unused_task_options(const config::Options& options) {
  if (options.num_iterations.value_or(1) == 1 &&
      (options.epsilon || options.epsilon_high || options.importance_sampling_level == "sequence"))
    log::warn(
        "with num_iterations 1 every ratio is 1, so epsilon, epsilon_high and importance_sampling_level change "
        "nothing");
}

void resolve_task_options(config::Options& options) {
  const auto fill = [](auto& option, const auto& default_value) {
    if (option == std::remove_reference_t<decltype(option)>()) option = default_value;
  };
  if (options.task == "dpo") {
    fill(options.beta, 0.1);
    fill(options.loss_type, "sigmoid");
  }
  if (options.task != "grpo") return;
  fill(options.num_generations, kDefaultGenerations);
  fill(options.max_completion_length, 512);
  fill(options.rollout_temperature, 1);
  fill(options.beta, 0);
  fill(options.loss_type, "dapo");
  fill(options.epsilon, 0.2);
  fill(options.epsilon_high, *options.epsilon);
  fill(options.num_iterations, 1);
  fill(options.importance_sampling_level, "token");
  if (options.scale_rewards.empty() || options.scale_rewards == "true") options.scale_rewards = "group";
  if (options.scale_rewards == "false") options.scale_rewards = "none";
}

}  // namespace braid::train
