#include "train/tasks/answers.h"

#include "backend/comm/messages.h"
#include "base/log.h"
#include "data/formats/prompts.h"
#include "inference/generate/generator.h"
#include "train/tasks/advantages.h"

namespace braid::train {

namespace {

// Ranks that generate independently synchronise only once in this many forward passes.
constexpr int kPassesBetweenSyncs = 8;

// Splits `count` items into contiguous ranges, and returns the range of one part.
std::pair<int64_t, int64_t> partition_range(int64_t count, int64_t part, int64_t parts) {
  return {count * part / parts, count * (part + 1) / parts};
}

// Generates this rank's completions. The generator's KV cache and any all-gathered weights are freed on return.
std::vector<inference::GeneratedText> generate_local_share(
    engine::Engine& engine, const engine::GeneratorLimits& limits, int64_t count,
    const std::function<inference::Request(int64_t index)>& request_for, const StepInfo& step_info) {
  inference::Generator generator(engine, limits);
  const int pipelines = engine.strategy.mesh.stage_ranks();
  const auto [begin, end] =
      partition_range(generator.is_leader() ? count : 0, engine.world.rank() % pipelines, pipelines);
  std::vector<inference::GeneratedText> local(end - begin);
  for (int64_t index = begin; index < end; ++index) {
    inference::Request request = request_for(index);
    request.on_token = [&answer = local[index - begin]](const inference::TokenOutput& piece) { answer.add(piece); };
    generator.submit(std::move(request));
  }
  for (int64_t left = count; left > 0;) {
    log::status(fmt::format("generating {} {}/{}", log::bar(1 - 1.0 * left / count, 20), count - left, count));
    generator.advance(engine.world.size() > 1 ? kPassesBetweenSyncs : 1);
    const inference::SchedulerStats load = generator.load();
    const std::vector<double> sums =
        comm::sum_over_ranks(engine.world.everyone(),
                             {static_cast<double>(load.running + load.waiting), step_info.should_stop() ? 1.0 : 0.0});
    if (sums[1] > 0) throw Interrupted();
    left = static_cast<int64_t>(sums[0]);
  }
  log::status("");
  return local;
}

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

std::vector<inference::GeneratedText> generate_completions(
    engine::Engine& engine, const engine::GeneratorLimits& limits, int64_t count,
    const std::function<inference::Request(int64_t index)>& request_for, const StepInfo& step_info) {
  Json local = Json::array();
  for (const inference::GeneratedText& answer : generate_local_share(engine, limits, count, request_for, step_info))
    local.push_back(Json::array({answer.text, answer.tokens, answer.drawn_log_probs, answer.finish}));
  std::vector<inference::GeneratedText> answers;
  for (const Json& rank_result : comm::all_gather(engine.world.everyone(), local)) {
    for (const Json& answer : rank_result)
      answers.push_back({.text = answer[0], .tokens = answer[1], .drawn_log_probs = answer[2], .finish = answer[3]});
  }
  return answers;
}

RewardResults compute_rewards(Rewards& rewards, comm::Comm& everyone, const text::TextFormat& text,
                              const data::Dataset& prompts, std::span<const int64_t> rows,
                              std::span<const inference::GeneratedText> answers, const StepInfo& step_info) {
  const size_t group_size = answers.size() / rows.size();
  std::vector<Completion> completions;
  for (auto [index, end] = partition_range(std::ssize(rows), everyone.rank(), everyone.size()); index < end; ++index) {
    const Json row = prompts.fields(rows[index]);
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
  std::map<std::string, std::vector<Json>> by_source;
  for (size_t index = 0; prompts.sources().size() > 1 && index < answers.size(); ++index)
    by_source[prompts.sources()[prompts.source_of(rows[index / group_size])]].push_back(results.rewards[index]);
  for (const auto& [name, reward_records] : by_source)
    results.metrics["reward_by_source"][name] = mean_std_at(reward_records, Json::json_pointer("/reward")).mean;
  return results;
}

}  // namespace braid::train
