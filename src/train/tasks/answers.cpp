#include "train/tasks/answers.h"

#include "backend/comm/messages.h"
#include "base/log.h"
#include "data/formats/prompts.h"
#include "inference/generate/generator.h"
#include "train/tasks/advantages.h"

namespace braid::train {

namespace {

// Ranks that need nothing of each other meet no more often than this.
constexpr int kPassesBetweenMeetings = 8;

// Of so many things, dealt out in runs.
std::pair<int64_t, int64_t> run_of(int64_t count, int64_t taker, int64_t takers) {
  return {count * taker / takers, count * (taker + 1) / takers};
}

// The generator, with its cache and any weights that it has gathered, lives no longer than this.
std::vector<inference::WholeAnswer> answer_own_share(
    engine::Engine& engine, const engine::GeneratorLimits& limits, int64_t count,
    const std::function<inference::Request(int64_t index)>& request_for, const StepInfo& step_info) {
  inference::Generator generator(engine, limits);
  const int pipelines = engine.strategy.mesh.stage_ranks();
  const auto [begin, end] = run_of(generator.leads() ? count : 0, engine.world.rank() % pipelines, pipelines);
  std::vector<inference::WholeAnswer> own(end - begin);
  for (int64_t index = begin; index < end; ++index) {
    inference::Request request = request_for(index);
    request.on_piece = [&answer = own[index - begin]](const inference::Piece& piece) { answer.add(piece); };
    generator.submit(std::move(request));
  }
  for (int64_t left = count; left > 0;) {
    log::status(fmt::format("generating {} {}/{}", log::bar(1 - 1.0 * left / count, 20), count - left, count));
    generator.advance(engine.world.size() > 1 ? kPassesBetweenMeetings : 1);
    const inference::Load load = generator.load();
    const std::vector<double> sums =
        comm::sum_over_ranks(engine.world.everyone(),
                             {static_cast<double>(load.running + load.waiting), step_info.told_to_stop() ? 1.0 : 0.0});
    if (sums[1] > 0) throw Interrupted();
    left = static_cast<int64_t>(sums[0]);
  }
  log::status("");
  return own;
}

Json grade_or_say_why_not(Rewards& rewards, std::span<const Completion> completions, const StepInfo& step_info) {
  try {
    return rewards.grade(completions, step_info);
  } catch (const RewardFailed& error) {
    return {{"failure", error.what()}};
  } catch (const Interrupted&) {
    return {{"interrupted", true}};
  }
}

Spread spread_at(std::span<const Json> objects, const Json::json_pointer& path) {
  std::vector<std::optional<double>> values;
  for (const Json& object : objects) {
    if (const Json& value = object.at(path); value.is_number()) values.emplace_back(value.get<double>());
  }
  return spread_of(values);
}

Json reward_metrics(std::span<const Json> verdicts, const Json& metrics) {
  const Spread total = spread_at(verdicts, Json::json_pointer("/reward"));
  Json figures{{"reward", total.mean}, {"reward_std", total.deviation}};
  for (const auto& [name, value] : verdicts[0].at("rewards").items()) {
    const Spread own = spread_at(verdicts, Json::json_pointer("/rewards") / name);
    figures["rewards"][name] = {{"mean", own.mean}, {"std", own.deviation}};
  }
  for (const auto& [name, values] : metrics.items())
    figures["logged"][name] = spread_at(values.get_ref<const Json::array_t&>(), Json::json_pointer()).mean;
  return figures;
}

}  // namespace

std::vector<inference::WholeAnswer> answer_all(engine::Engine& engine, const engine::GeneratorLimits& limits,
                                               int64_t count,
                                               const std::function<inference::Request(int64_t index)>& request_for,
                                               const StepInfo& step_info) {
  Json own = Json::array();
  for (const inference::WholeAnswer& answer : answer_own_share(engine, limits, count, request_for, step_info))
    own.push_back(Json::array({answer.text, answer.tokens, answer.drawn_log_probs, answer.finish}));
  std::vector<inference::WholeAnswer> answers;
  for (const Json& of_rank : comm::all_gather(engine.world.everyone(), own)) {
    for (const Json& answer : of_rank) answers.push_back({answer[0], answer[1], answer[2], answer[3]});
  }
  return answers;
}

Judgement judge(Rewards& rewards, comm::Comm& everyone, const text::TextFormat& text, const data::Dataset& prompts,
                std::span<const int64_t> rows, std::span<const inference::WholeAnswer> answers,
                const StepInfo& step_info) {
  const size_t each = answers.size() / rows.size();
  std::vector<Completion> completions;
  for (auto [index, end] = run_of(std::ssize(rows), everyone.rank(), everyone.size()); index < end; ++index) {
    const Json row = prompts.fields(rows[index]);
    const data::Prompt prompt = data::recognise_prompt(row);
    const Json asked = prompt.for_rewards(row, text);
    for (const inference::WholeAnswer& answer : answers.subspan(index * each, each))
      completions.push_back({prompts.origin(rows[index]), row, asked, prompt.reference, answer.text, answer.tokens});
  }
  const Json graded = comm::all_gather(everyone, grade_or_say_why_not(rewards, completions, step_info));
  if (std::ranges::any_of(graded, [](const Json& of_rank) { return of_rank.contains("interrupted"); }))
    throw Interrupted();
  Judgement judgement;
  Json metrics = Json::object();
  for (const Json& of_rank : graded) {
    if (of_rank.contains("failure")) throw RewardFailed("{}", of_rank["failure"].get<std::string>());
    std::ranges::copy(of_rank["verdicts"], std::back_inserter(judgement.verdicts));
    for (const auto& [name, values] : of_rank["metrics"].items())
      std::ranges::copy(values, std::back_inserter(metrics[name]));
  }
  judgement.figures = reward_metrics(judgement.verdicts, metrics);
  std::map<std::string, std::vector<Json>> by_source;
  for (size_t index = 0; prompts.sources().size() > 1 && index < answers.size(); ++index)
    by_source[prompts.sources()[prompts.source_of(rows[index / each])]].push_back(judgement.verdicts[index]);
  for (const auto& [name, verdicts] : by_source)
    judgement.figures["reward_by_source"][name] = spread_at(verdicts, Json::json_pointer("/reward")).mean;
  return judgement;
}

}  // namespace braid::train
