#include "train/from_options.h"

#include <cmath>
#include <map>

#include <fmt/ranges.h>

#include "config/settings.h"
#include "config/task_options.h"
#include "inference/generate/from_options.h"

namespace braid::train {
namespace {

Json object_in(const config::JsonText& option) {
  return option.text.empty() ? Json::object() : Json::parse(option.text);
}

Scheduler scheduler_named(const std::string& name) {
  static const std::map<std::string, Scheduler> kSchedulers{
      {"linear", Scheduler::linear},
      {"cosine", Scheduler::cosine},
      {"cosine_with_min_lr", Scheduler::cosine},
      {"constant", Scheduler::constant},
      {"constant_with_warmup", Scheduler::constant},
      {"inverse_sqrt", Scheduler::inverse_sqrt},
      {"deepspeed_warmup", Scheduler::deepspeed_warmup},
      {"deepspeed_warmup_decay", Scheduler::deepspeed_warmup_decay},
      {"deepspeed_warmup_cosine", Scheduler::deepspeed_warmup_cosine}};
  return kSchedulers.at(name);
}

DeepSpeedSchedule deepspeed_schedule(const Json& kwargs) {
  DeepSpeedSchedule params{.warms_up_linearly = kwargs.value("warmup_type", "log") == "linear"};
  params.warmup_min_lr = kwargs.value("warmup_min_lr", params.warmup_min_lr);
  params.warmup_min_ratio = kwargs.value("warmup_min_ratio", params.warmup_min_ratio);
  params.cos_min_ratio = kwargs.value("cos_min_ratio", params.cos_min_ratio);
  if (const Json* total = find_member(kwargs, "total_num_steps")) params.total_num_steps = total->get<double>();
  return params;
}

}  // namespace

std::vector<std::string> schedule_problems(const config::Options& options) {
  std::map<std::string, std::vector<std::string>> accepted_kwargs{
      {"cosine_with_min_lr", {"min_lr", "min_lr_rate"}},
      {"deepspeed_warmup", {"warmup_type", "warmup_min_lr"}},
      {"deepspeed_warmup_decay", {"warmup_type", "warmup_min_lr", "total_num_steps"}},
      {"deepspeed_warmup_cosine", {"warmup_type", "warmup_min_ratio", "cos_min_ratio", "total_num_steps"}}};
  const std::string& type = options.lr_scheduler_type;
  const Json kwargs = object_in(options.lr_scheduler_kwargs);
  std::vector<std::string> problems;
  for (const auto& [name, value] : kwargs.items()) {
    const bool is_warmup_type = name == "warmup_type";
    if (std::ranges::count(accepted_kwargs[type], name) == 0) {
      problems.push_back(
          fmt::format("lr_scheduler_kwargs: {} has no effect under lr_scheduler_type {}, which takes {}", name, type,
                      accepted_kwargs[type].empty() ? "none" : fmt::to_string(fmt::join(accepted_kwargs[type], ", "))));
    } else if (is_warmup_type ? value != "log" && value != "linear" : !value.is_number() || value < 0) {
      problems.push_back(fmt::format("lr_scheduler_kwargs: {} must be {}, not {}", name,
                                     is_warmup_type ? "log or linear" : "a number that is not negative",
                                     excerpt(value)));
    }
  }
  if (type == "cosine_with_min_lr" && kwargs.contains("min_lr") == kwargs.contains("min_lr_rate"))
    problems.emplace_back("cosine_with_min_lr needs one of min_lr and min_lr_rate in lr_scheduler_kwargs");
  return problems;
}

LearningRateSchedule learning_rate_schedule(const config::Options& options, int64_t total_steps) {
  const double warmup = options.warmup_ratio.value_or(options.warmup_steps.value_or(0));
  const bool is_share = options.warmup_ratio || warmup < 1;
  const double peak = *options.learning_rate;
  const Json kwargs = object_in(options.lr_scheduler_kwargs);
  return {.scheduler = scheduler_named(options.lr_scheduler_type),
          .peak = peak,
          .warmup_steps = is_share ? std::ceil(warmup * static_cast<double>(total_steps)) : warmup,
          .total_steps = total_steps,
          .min_ratio = kwargs.value("min_lr_rate", peak > 0 ? kwargs.value("min_lr", 0.0) / peak : 0),
          .deepspeed = deepspeed_schedule(kwargs)};
}

engine::OptimizerConfig optimizer_config(const config::Options& options) {
  return {.beta1 = options.adam_beta1,
          .beta2 = options.adam_beta2,
          .epsilon = options.adam_epsilon,
          .weight_decay = options.weight_decay,
          .max_grad_norm = options.max_grad_norm,
          .decays_norms_and_biases = options.decay_norms_and_biases,
          .moe_bias_update_rate = options.moe_bias_update_rate};
}

RewardConfig reward_config(const config::Options& options) {
  RewardConfig rewards{
      .rewards = options.reward,
      .weights = config::weights_for(options.reward_weights, "reward_weights", options.reward.size(), "reward")};
  if (options.reward_timeout) rewards.timeout_seconds = options.reward_timeout->seconds;
  rewards.has_environment = !options.environment_factory.empty();
  return rewards;
}

std::unique_ptr<Agent> start_agent(const config::Options& options, const model::ModelSource& source, std::time_t now,
                                   const data::Dataset& prompts) {
  // What reset will add to a prompt cannot be known. With max_length, there is room for a prompt of that length.
  constexpr int64_t kDefaultObservationTokens = 256;
  if (!config::has_tools(options)) return nullptr;
  ToolConfig tools{options.tools, options.environment_factory, options.max_tool_calling_iterations};
  if (options.tool_timeout) tools.tool_timeout = options.tool_timeout->seconds;
  int64_t longest = 0;
  for (int64_t row = 0; row < prompts.size(); ++row) longest = std::max(longest, std::ssize(prompts[row].tokens));
  std::optional<text::TextFormat> format = model::find_text_format(source, now);
  if (!format) throw InputError("episodes need the model's tokenizer.json");
  const bool limits_prompts = options.max_length && *options.max_length < model::limits_of(source).context_length;
  return std::make_unique<Agent>(tools, std::move(*format),
                                 limits_prompts ? *options.max_length - longest : kDefaultObservationTokens);
}

GenerationEvalConfig generation_eval_config(const config::Options& options) {
  inference::GenerationParams defaults = inference::generation_params_of(options);
  if (options.max_completion_length) defaults.max_tokens = options.max_completion_length;
  return {.defaults = std::move(defaults),
          .overrides = object_in(options.eval_generation_config),
          .limit = options.eval_limit,
          .is_rewarded = config::has_rewards(options)};
}

Path trace_path(const config::Options& options, const Path& output_dir) {
  if (!options.trace.on) return {};
  return options.trace.word.empty() ? output_dir / "trace.json" : Path(options.trace.word);
}

}  // namespace braid::train
