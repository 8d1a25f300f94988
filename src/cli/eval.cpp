#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "cli/commands.h"
#include "config/task_options.h"
#include "data/formats/row_shapes.h"
#include "data/from_options.h"
#include "data/load_data.h"
#include "engine/from_options.h"
#include "inference/generate/from_options.h"
#include "inference/generate/limits.h"
#include "model/source/from_options.h"
#include "train/from_options.h"
#include "train/tasks/evaluate.h"
#include "train/tasks/generation_eval.h"
#include "train/teacher.h"
#include "train/vision.h"

namespace braid::cli {
namespace {

std::string format_loss(const train::LossSum& loss, train::LossKind kind) {
  if (kind == train::LossKind::divergence)
    return fmt::format("loss {:.6f}  against the teacher, over {} label tokens", loss.mean(), loss.labels);
  return fmt::format("loss {:.6f}  perplexity {:.4f}  over {} label tokens", loss.mean(), std::exp(loss.mean()),
                     loss.labels);
}

void check_teacher_settings(const config::Settings& settings) {
  if (settings.options().teacher_model.empty()) {
    for (const char* name : {"beta", "teacher_quantize"}) {
      if (settings.is_set(name)) throw InputError("{} has no effect without teacher_model", name);
    }
  } else if (const auto problems = config::teacher_problems(settings.options()); !problems.empty()) {
    throw InputError("{}", problems.front());
  }
}

void check_eval_settings(const config::Settings& settings) {
  settings.require("model");
  settings.require("data");
  train::check_rewards(train::reward_config(settings.options()));
  config::check_sampling_settings(settings);
  if (settings.is_set("max_tokens") && settings.is_set("max_completion_length"))
    throw InputError("max_tokens and max_completion_length say the same; set one");
  if (const auto problems = config::tool_problems(settings.options()); !problems.empty())
    throw InputError("{}", problems.front());
  check_teacher_settings(settings);
  if (config::has_rewards(settings.options())) return;
  if (!settings.options().teacher_model.empty() && settings.is_set("temperature"))
    throw InputError(
        "temperature has no effect here: eval measures the divergence from a teacher at a temperature of 1");
  constexpr std::array<std::string_view, 3> kRewardAreas{"Evaluation", config::kPostTrainingArea, "Generation"};
  for (const std::string_view area : kRewardAreas) {
    for (const config::Option& option : config::area_named(area).options) {
      const bool is_for_teacher = option.name == "beta" || option.name.starts_with("teacher");
      if (settings.is_set(option.name) && !is_for_teacher)
        throw InputError("{} has no effect without reward", option.name);
    }
  }
  if (settings.is_set("max_sequences")) throw InputError("max_sequences has no effect without reward");
}

data::Dataset load_and_report(const data::DataRequest& request, const text::TextFormat* text,
                              const data::Dataset* kept = nullptr) {
  data::LoadedData data = kept != nullptr ? data::retokenize(*kept, request, text) : data::load_data(request, text);
  if (kept == nullptr) data::refuse_unused_options(request, data.report);
  log::line(data.report.summary(data.dataset));
  return std::move(data.dataset);
}

// The rows to generate from, and the rows to compute a loss on. Either may be empty.
struct EvalRows {
  data::Dataset prompts;
  data::Dataset labelled;
};

// With a reward, rows need no completions. If all rows have one, the loss is computed too.
EvalRows read_rows(const model::ModelSource& source, const config::Options& options) {
  const std::optional<text::TextFormat> format = model::find_text_format(source, std::time(nullptr));
  const text::TextFormat* text = format ? &*format : nullptr;
  const data::DataRequest for_loss = data::data_request(options, model::limits_of(source));
  if (!config::has_rewards(options)) return {.labelled = load_and_report(for_loss, text)};
  data::DataRequest for_reward = for_loss;
  for_reward.kind = data::RowKind::prompt;
  EvalRows rows{load_and_report(for_reward, text)};
  // An episode's answer follows its tools' replies, so a loss on the row alone would measure something else.
  if (config::has_tools(options)) return rows;
  try {
    rows.labelled = load_and_report(for_loss, text, &rows.prompts);
  } catch (const InputError& error) {
    if (data::has_answer_to_train(rows.prompts.fields(0)))
      log::warn("there is no loss to report: {}", first_line(error.what()));
  }
  return rows;
}

void add_loss(Json& result, engine::Session& session, const data::Dataset& dataset, const config::Options& options) {
  const train::Evaluation evaluation = train::evaluate(session, dataset);
  if (!std::isfinite(evaluation.total.sum)) throw RunError("the loss is not finite; are the model's weights damaged?");
  result.update(evaluation.to_json());
  for (int64_t group = 0; options.per_row && group < dataset.groups(); ++group) {
    const std::vector<int64_t> sequences = dataset.rows_of({&group, 1});
    train::LossSum loss;
    for (const int64_t row : sequences) {
      loss.sum += evaluation.rows[row].sum;
      loss.labels += evaluation.rows[row].labels;
    }
    const std::string origin = dataset.origin(sequences.front());
    if (!options.json) fmt::print("{}: {}\n", origin, format_loss(loss, evaluation.kind));
    Json& entry = result["rows"].emplace_back(loss.to_json(evaluation.kind));
    entry["origin"] = origin;
  }
  if (options.json) return;
  for (const auto& [name, loss] : evaluation.by_source.sums())
    fmt::print("{}: {}\n", name, format_loss(loss, evaluation.kind));
  fmt::print("{}\n", format_loss(evaluation.total, evaluation.kind));
}

void add_reward(Json& result, engine::Session& session, const train::GenerationEval& samples, train::Rewards& rewards,
                const config::Options& options) {
  const engine::GenerationLoad load = samples.load();
  inference::check_length_limit(session.engine().pretrained, load.context());
  const engine::GeneratorLimits limits =
      inference::choose_limits(session.engine(), inference::generator_config(options), load.context(), load.prompts);
  if (limits.context < load.context())
    throw InputError("a prompt and its answer may have {} tokens, and memory has room for {}; lower max_tokens",
                     load.context(), limits.context);
  const auto [lines, metrics] = samples.answer(session, limits, &rewards);
  result.update(metrics);
  if (options.per_row) result["answers"] = lines;
  if (std::isnan(metrics["reward"].get<double>()))
    log::warn("no answer got a reward. Does each reward return a number?");
  if (options.json) return;
  for (const Json& line : result.value("answers", Json::array()))
    fmt::print("{}: reward {}  {}\n", line["origin"].get<std::string>(), to_line(line["reward"]),
               to_line(line["answer"]));
  fmt::print("reward {:.4f}  over {} answers\n", metrics["reward"].get<double>(), lines.size());
  if (!metrics.contains("turns")) return;
  fmt::print("a mean episode has {:.1f} turns and {:.1f} tool calls, of which {:.0f}% fail\n",
             metrics["turns"].get<double>(), metrics["tool_calls"].get<double>(),
             100 * metrics["tool_failure_fraction"].get<double>());
}

}  // namespace

ExitStatus eval(const config::Settings& settings) {
  check_eval_settings(settings);
  const config::Options& options = settings.options();
  model::Pretrained pretrained = engine::open_for_inference(model::model_request(options));
  const EvalRows rows = read_rows(pretrained.source, options);
  train::add_tower_for(std::array{&rows.labelled, &rows.prompts}, options, pretrained);
  std::optional<model::Pretrained> teacher = train::open_teacher(options, pretrained, train::TeacherUse::running);
  if (teacher && rows.labelled.size() == 0) throw InputError("teacher_model has no effect on rows with no answers");
  if (teacher) train::check_teacher_length(*teacher, data::RowProfile(rows.labelled, 1).longest[0]);
  std::unique_ptr<train::Agent> agent;
  std::optional<train::GenerationEval> samples;
  std::optional<train::Rewards> rewards;
  if (rows.prompts.size() > 0) {
    agent = train::start_agent(options, pretrained.source, std::time(nullptr), rows.prompts);
    samples.emplace(train::generation_eval_config(options), inference::PromptEncoder(pretrained), rows.prompts,
                    std::set<int32_t>(), agent.get());
    rewards.emplace(train::reward_config(options), std::array{&samples->prompts()}, agent ? &agent->toolbox : nullptr);
  }

  comm::World single_rank;
  ops::start_host(options.threads);
  engine::Session session(std::move(pretrained), {engine::engine_config(options)}, single_rank, std::nullopt,
                          std::move(teacher));
  Json result = Json::object();
  if (rows.labelled.size() > 0) add_loss(result, session, rows.labelled, options);
  if (samples) add_reward(result, session, *samples, *rewards, options);
  if (options.json) fmt::print("{}\n", to_line(result));
  return kDone;
}

}  // namespace braid::cli
