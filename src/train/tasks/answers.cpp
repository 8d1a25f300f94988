#include "train/tasks/answers.h"

#include "backend/comm/messages.h"
#include "base/arithmetic.h"
#include "data/formats/image_columns.h"
#include "data/formats/prompts.h"
#include "data/row_stream.h"
#include "train/tasks/advantages.h"

namespace braid::train {

namespace {

Json try_grade(Rewards& rewards, std::span<const Completion> completions, const StepInfo& step_info) {
  try {
    return rewards.grade(completions, step_info);
  } catch (const RewardFailed& error) {
    return {{"failure", error.what()}};
  } catch (const Interrupted&) {
    return {{"interrupted", true}};
  }
}

MeanStd mean_std_at(std::span<const Json> objects, const Json::json_pointer& path) {
  std::vector<std::optional<double>> values;
  for (const Json& object : objects) {
    if (const Json& value = object.at(path); value.is_number()) values.emplace_back(value.get<double>());
  }
  return mean_std(values);
}

Json reward_metrics(std::span<const Json> reward_records, const Json& logged) {
  const MeanStd total = mean_std_at(reward_records, Json::json_pointer("/reward"));
  Json metrics{{"reward", total.mean}, {"reward_std", total.deviation}};
  for (const auto& [name, value] : reward_records[0].at("rewards").items()) {
    const MeanStd stats = mean_std_at(reward_records, Json::json_pointer("/rewards") / name);
    metrics["rewards"][name] = {{"mean", stats.mean}, {"std", stats.deviation}};
  }
  for (const auto& [name, values] : logged.items())
    metrics["logged"][name] = mean_std_at(values.get_ref<const Json::array_t&>(), Json::json_pointer()).mean;
  return metrics;
}

}  // namespace

RewardResults compute_rewards(Rewards& rewards, comm::Comm& everyone, const text::TextFormat& text,
                              const data::Dataset& prompts, std::span<const int64_t> rows,
                              std::span<const inference::GeneratedText> answers, const StepInfo& step_info) {
  const size_t group_size = answers.size() / rows.size();
  std::vector<Completion> completions;
  for (auto [index, end] = partition_range(std::ssize(rows), everyone.rank(), everyone.size()); index < end; ++index) {
    Json row = prompts.fields(rows[index]);
    if (data::takes_images(&text) && prompts.inputs())
      row = data::with_absolute_image_paths(std::move(row), prompts.inputs()->folder_of(prompts.row(rows[index]).file));
    const data::Prompt prompt = data::recognise_prompt(row);
    const Json reward_prompt = prompt.for_rewards(row, text);
    for (const inference::GeneratedText& answer : answers.subspan(index * group_size, group_size))
      completions.push_back({.origin = prompts.origin(rows[index]),
                             .row = row,
                             .prompt = reward_prompt,
                             .reference = prompt.reference,
                             .text = answer.text,
                             .tokens = answer.tokens});
  }
  return grade_on_all_ranks(rewards, everyone, completions, prompts, rows, step_info);
}

RewardResults grade_on_all_ranks(Rewards& rewards, comm::Comm& everyone, std::span<const Completion> completions,
                                 const data::Dataset& prompts, std::span<const int64_t> rows,
                                 const StepInfo& step_info) {
  const Json per_rank = comm::all_gather(everyone, try_grade(rewards, completions, step_info));
  if (std::ranges::any_of(per_rank, [](const Json& rank_result) { return rank_result.contains("interrupted"); }))
    throw Interrupted();
  RewardResults results;
  Json logged = Json::object();
  for (const Json& rank_result : per_rank) {
    if (rank_result.contains("failure")) throw RewardFailed("{}", rank_result["failure"].get<std::string>());
    std::ranges::copy(rank_result["verdicts"], std::back_inserter(results.rewards));
    for (const auto& [name, values] : rank_result["metrics"].items())
      std::ranges::copy(values, std::back_inserter(logged[name]));
  }
  results.metrics = reward_metrics(results.rewards, logged);
  const size_t group_size = results.rewards.size() / rows.size();
  std::map<std::string, std::vector<Json>> by_source;
  for (size_t index = 0; prompts.sources().size() > 1 && index < results.rewards.size(); ++index)
    by_source[prompts.sources()[prompts.source_of(rows[index / group_size])]].push_back(results.rewards[index]);
  for (const auto& [name, reward_records] : by_source)
    results.metrics["reward_by_source"][name] = mean_std_at(reward_records, Json::json_pointer("/reward")).mean;
  return results;
}

}  // namespace braid::train
