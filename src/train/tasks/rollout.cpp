#include "train/tasks/rollout.h"

#include <algorithm>

#include "base/log.h"
#include "train/tasks/advantages.h"
#include "train/tasks/answers.h"

namespace braid::train {

namespace {

Json length_metrics(std::span<const inference::GeneratedText> answers) {
  const auto length = [](const inference::GeneratedText& answer) { return answer.tokens.size(); };
  double tokens = 0;
  for (const inference::GeneratedText& answer : answers) tokens += static_cast<double>(length(answer));
  const auto count = static_cast<double>(answers.size());
  return {{"completion_length", tokens / count},
          {"longest_completion", length(*std::ranges::max_element(answers, {}, length))},
          {"truncated_fraction", static_cast<double>(std::ranges::count(answers, inference::Finish::length,
                                                                        &inference::GeneratedText::finish)) /
                                     count}};
}

double zero_advantage_fraction(std::span<const double> advantages, size_t group_size) {
  double zero_groups = 0;
  const auto is_zero = [](double advantage) { return advantage == 0; };
  for (size_t first = 0; first < advantages.size(); first += group_size) {
    if (std::ranges::all_of(advantages.subspan(first, group_size), is_zero)) zero_groups += 1;
  }
  return zero_groups * static_cast<double>(group_size) / static_cast<double>(advantages.size());
}

}  // namespace

Rollout Rollout::make(const RolloutConfig& config, const TrainingData& training_data, engine::Session& session,
                      std::vector<int64_t> prompts, const StepInfo& step_info) {
  const data::Dataset& data = training_data.train_rows;
  const inference::PromptEncoder& prompt_encoder = *training_data.prompt_encoder;
  const int64_t group_size = config.group_size;
  const inference::GenerationParams rules{config.max_completion_length, {.temperature = config.temperature}};
  const RandomKey seed = RandomKey(training_data.seed).with("rollout").with(step_info.step);
  const auto request_for = [&](int64_t index) {
    const int64_t row = prompts[index / group_size];
    return prompt_encoder.request({data[row].tokens.begin(), data[row].tokens.end()}, rules,
                                  seed.with(row).with(index % group_size));
  };
  Rollout rollout;
  log::enter_stage(fmt::format("generating for step {}", step_info.step + 1));
  rollout.answers = session.sample(std::ssize(prompts) * group_size, request_for,
                                   session.engine().limits_for(*training_data.rollout_load), step_info.should_stop);
  if (std::ranges::count(rollout.answers, inference::Finish::not_finite, &inference::GeneratedText::finish) > 0)
    throw RunError("the model's logits are not finite. The learning rate may be too high, or the weights damaged");

  log::enter_stage(fmt::format("rewarding step {}", step_info.step + 1));
  const RewardResults results = compute_rewards(*training_data.rewards, session.everyone(), prompt_encoder.text(), data,
                                                prompts, rollout.answers, step_info);
  std::vector<std::optional<double>> rewards;
  rewards.reserve(results.rewards.size());
  for (const Json& record : results.rewards)
    rewards.push_back(record["reward"].is_null() ? std::nullopt : std::optional(record["reward"].get<double>()));
  if (std::ranges::none_of(rewards, &std::optional<double>::has_value))
    log::warn("step {}: no reward applies to any completion", step_info.step + 1);
  rollout.advantages = advantages_of(rewards, group_size, config.reward_scale);
  rollout.metrics = results.metrics;
  rollout.metrics["zero_advantage_fraction"] = zero_advantage_fraction(rollout.advantages, group_size);
  rollout.metrics.update(length_metrics(rollout.answers));

  const std::span<const int32_t> shown = data[prompts[0]].tokens;
  const inference::Question question{data.origin(prompts[0]), {shown.begin(), shown.end()}};
  for (int64_t member = 0; member < group_size; ++member) {
    Json& line = rollout.examples.emplace_back(rollout.answers[member].to_json(question));
    line.update(
        {{"prompt", prompt_encoder.tokenizer().decode(shown, false)}, {"advantage", rollout.advantages[member]}});
    line.update(results.rewards[member]);
  }
  rollout.prompts = std::move(prompts);
  rollout.build_rows(config, training_data);
  return rollout;
}

void Rollout::build_rows(const RolloutConfig& config, const TrainingData& training_data) {
  const int64_t group_size = config.group_size;
  rows = data::Dataset({.size = group_size, .divisible = true});
  for (int64_t index = 0; index < std::ssize(answers); ++index) {
    const auto [prompt, no_labels] = training_data.train_rows[prompts[index / group_size]];
    std::vector tokens(prompt.begin(), prompt.end());
    std::vector labels(no_labels.begin(), no_labels.end());
    for (auto* ids : {&tokens, &labels})
      ids->insert(ids->end(), answers[index].tokens.begin(), answers[index].tokens.end());
    rows.add({{tokens, labels}});
    if (config.masks_truncated && answers[index].finish == inference::Finish::length) continue;
    counted.push_back(index);
    if (advantages[index] != 0 || config.has_reference) trained.push_back(index);
  }
  old_log_probs = engine::TokenLogProbs(rows, trained);
  if (config.has_reference) reference_log_probs = old_log_probs;
}

Json Rollout::to_json() const {
  Json completions = Json::array();
  for (const inference::GeneratedText& answer : answers)
    completions.push_back({{"tokens", answer.tokens}, {"truncated", answer.finish == inference::Finish::length}});
  return {{"prompts", prompts},
          {"completions", std::move(completions)},
          {"advantages", advantages},
          {"figures", metrics},
          {"first_scores", old_log_probs.to_json()},
          {"reference_scores", reference_log_probs.to_json()}};
}

Rollout Rollout::from_json(const RolloutConfig& config, const TrainingData& training_data, const Json& saved) {
  Rollout rollout;
  saved.at("prompts").get_to(rollout.prompts);
  for (const Json& completion : saved.at("completions"))
    rollout.answers.push_back(
        {.tokens = completion.at("tokens"),
         .finish = completion.at("truncated") ? inference::Finish::length : inference::Finish::stop_token});
  saved.at("advantages").get_to(rollout.advantages);
  rollout.metrics = saved.at("figures");
  rollout.build_rows(config, training_data);
  rollout.old_log_probs.restore(saved.at("first_scores"));
  rollout.reference_log_probs.restore(saved.at("reference_scores"));
  return rollout;
}

}  // namespace braid::train
