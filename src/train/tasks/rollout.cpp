#include "train/tasks/rollout.h"

#include <algorithm>

#include "base/log.h"
#include "train/tasks/advantages.h"
#include "train/tasks/answers.h"

namespace braid::train {

namespace {

Json length_metrics(std::span<const inference::WholeAnswer> answers) {
  const auto length = [](const inference::WholeAnswer& answer) { return answer.tokens.size(); };
  double tokens = 0;
  for (const inference::WholeAnswer& answer : answers) tokens += static_cast<double>(length(answer));
  const auto count = static_cast<double>(answers.size());
  return {{"completion_length", tokens / count},
          {"longest_completion", length(*std::ranges::max_element(answers, {}, length))},
          {"truncated_fraction", static_cast<double>(std::ranges::count(answers, inference::Finish::length,
                                                                        &inference::WholeAnswer::finish)) /
                                     count}};
}

double share_of_even_groups(std::span<const double> advantages, size_t group_size) {
  double even = 0;
  for (size_t first = 0; first < advantages.size(); first += group_size)
    even += std::ranges::all_of(advantages.subspan(first, group_size), [](double advantage) { return advantage == 0; })
                ? 1
                : 0;
  return even * static_cast<double>(group_size) / static_cast<double>(advantages.size());
}

}  // namespace

Rollout Rollout::make(const TrainingData& training_data, engine::Engine& engine, std::vector<int64_t> prompts,
                      const StepInfo& step_info) {
  const config::Options& options = training_data.options;
  const data::Dataset& data = training_data.train_rows;
  const inference::PromptEncoder& prompt_encoder = *training_data.prompt_encoder;
  const int64_t each = *options.num_generations;
  const inference::AnswerRules rules{options.max_completion_length, {.temperature = *options.rollout_temperature}};
  const RandomKey seed = RandomKey(options.seed).with("rollout").with(step_info.step);
  const auto request_for = [&](int64_t index) {
    const int64_t row = prompts[index / each];
    return prompt_encoder.request({data[row].tokens.begin(), data[row].tokens.end()}, rules,
                                  seed.with(row).with(index % each));
  };
  Rollout rollout;
  log::enter_stage(fmt::format("generating for step {}", step_info.step + 1));
  rollout.answers = answer_all(engine, engine.limits_for(*training_data.rollout_load()), std::ssize(prompts) * each,
                               request_for, step_info);
  if (std::ranges::count(rollout.answers, inference::Finish::not_finite, &inference::WholeAnswer::finish) > 0)
    throw RunError("the model's logits are not finite. The rate may be too high, or the weights damaged");

  log::enter_stage(fmt::format("rewarding step {}", step_info.step + 1));
  const Judgement judgement = judge(*training_data.rewards, engine.world.everyone(), prompt_encoder.text(), data,
                                    prompts, rollout.answers, step_info);
  std::vector<std::optional<double>> rewards;
  rewards.reserve(judgement.verdicts.size());
  for (const Json& verdict : judgement.verdicts)
    rewards.push_back(verdict["reward"].is_null() ? std::nullopt : std::optional(verdict["reward"].get<double>()));
  if (std::ranges::none_of(rewards, &std::optional<double>::has_value))
    log::warn("step {}: no reward applies to any completion", step_info.step + 1);
  rollout.advantages = advantages_of(rewards, each, options.scale_rewards);
  rollout.figures = judgement.figures;
  rollout.figures["zero_advantage_fraction"] = share_of_even_groups(rollout.advantages, each);
  rollout.figures.update(length_metrics(rollout.answers));

  const std::span<const int32_t> shown = data[prompts[0]].tokens;
  const inference::Question question{data.origin(prompts[0]), {shown.begin(), shown.end()}};
  for (int64_t member = 0; member < each; ++member) {
    Json& line = rollout.examples.emplace_back(rollout.answers[member].to_json(question));
    line.update(
        {{"prompt", prompt_encoder.tokenizer().decode(shown, false)}, {"advantage", rollout.advantages[member]}});
    line.update(judgement.verdicts[member]);
  }
  rollout.prompts = std::move(prompts);
  rollout.lay_out(training_data);
  return rollout;
}

void Rollout::lay_out(const TrainingData& training_data) {
  const config::Options& options = training_data.options;
  const int64_t each = *options.num_generations;
  rows = data::Dataset({each, true});
  for (int64_t index = 0; index < std::ssize(answers); ++index) {
    const auto [prompt, no_labels] = training_data.train_rows[prompts[index / each]];
    std::vector tokens(prompt.begin(), prompt.end());
    std::vector labels(no_labels.begin(), no_labels.end());
    for (auto* ids : {&tokens, &labels})
      ids->insert(ids->end(), answers[index].tokens.begin(), answers[index].tokens.end());
    rows.add({{tokens, labels}});
    if (options.mask_truncated_completions && answers[index].finish == inference::Finish::length) continue;
    counted.push_back(index);
    if (advantages[index] != 0 || options.beta > 0) trained.push_back(index);
  }
  first_scores = Scores(rows, trained);
  if (options.beta > 0) reference_scores = first_scores;
}

Json Rollout::to_json() const {
  Json completions = Json::array();
  for (const inference::WholeAnswer& answer : answers)
    completions.push_back({{"tokens", answer.tokens}, {"truncated", answer.finish == inference::Finish::length}});
  return {
      {"prompts", prompts}, {"completions", std::move(completions)},  {"advantages", advantages},
      {"figures", figures}, {"first_scores", first_scores.to_json()}, {"reference_scores", reference_scores.to_json()}};
}

Rollout Rollout::from_json(const TrainingData& training_data, const Json& saved) {
  Rollout rollout;
  saved.at("prompts").get_to(rollout.prompts);
  for (const Json& completion : saved.at("completions"))
    rollout.answers.push_back(
        {.tokens = completion.at("tokens"),
         .finish = completion.at("truncated") ? inference::Finish::length : inference::Finish::stop_token});
  saved.at("advantages").get_to(rollout.advantages);
  rollout.figures = saved.at("figures");
  rollout.lay_out(training_data);
  rollout.first_scores.restore(saved.at("first_scores"));
  rollout.reference_scores.restore(saved.at("reference_scores"));
  return rollout;
}

}  // namespace braid::train
