#include "train/tasks/generation_eval.h"

#include <numeric>

#include "base/arithmetic.h"
#include "data/formats/field.h"
#include "data/formats/prompts.h"

namespace braid::train {
namespace {

constexpr int64_t kDefaultSamples = 16;

inference::GenerationParams rules_for_samples(const GenerationEvalConfig& config, int64_t vocabulary) {
  try {
    inference::Fields fields(config.overrides);
    inference::GenerationParams defaults = config.defaults;
    const std::optional<bool> do_sample = fields.flag("do_sample");
    if (do_sample == true) defaults.sampling.temperature = 1;
    inference::GenerationParams rules = inference::read_generation_params(fields, std::move(defaults), vocabulary);
    fields.refuse_others();
    const inference::Sampling& sampling = rules.sampling;
    if (do_sample && *do_sample != (sampling.temperature > 0))
      throw inference::FieldError("do_sample", "it conflicts with temperature");
    if (sampling.temperature == 0 && (sampling.top_k > 0 || sampling.top_p < 1 || sampling.min_p > 0))
      throw InputError("top_k, top_p and min_p have no effect at temperature 0");
    return rules;
  } catch (const InputError& error) {
    throw InputError("eval_generation_config: {}", error.what());
  }
}

}  // namespace

GenerationEval::GenerationEval(const GenerationEvalConfig& config, inference::PromptEncoder prompt_encoder,
                               const data::Dataset& rows, std::set<int32_t> stop_ids, Agent* agent)
    : prompt_encoder_(std::move(prompt_encoder)),
      agent_(agent),
      rules_(rules_for_samples(config, prompt_encoder_.vocabulary())) {
  if (agent != nullptr && (rules_.ignore_eos || !rules_.schema.is_null()))
    throw InputError("ignore_eos and response_format would keep an episode from calling its tools");
  if (!rules_.ignore_eos) stop_ids_ = std::move(stop_ids);

  const int64_t count =
      std::min(rows.groups(), config.limit.value_or(config.is_rewarded ? rows.groups() : kDefaultSamples));
  std::vector<int64_t> rewarded_rows;
  for (int64_t group = 0; group < count; ++group) {
    // The row is a preference pair's chosen side, or the sequence that has a chat's last answer.
    const std::vector<int64_t> members = rows.rows_of({&group, 1});
    const int64_t row = rows.grouping().size > 1 ? members.front() : members.back();
    inference::Question& question = questions_.emplace_back(inference::split_prompt(rows[row], prompt_encoder_));
    question.origin = rows.origin(row);
    if (!config.is_rewarded) continue;
    question.reference = data::recognise_prompt(rows.fields(row)).reference;
    rewarded_rows.push_back(row);
  }
  prompts_ = rows.pick(std::move(rewarded_rows), {});
}

engine::GenerationLoad GenerationEval::load() const {
  engine::GenerationLoad load{.prompts = std::ssize(questions_), .answer_tokens = rules_.max_tokens.value_or(1)};
  for (const inference::Question& question : questions_)
    load.longest_prompt = std::max(load.longest_prompt, std::ssize(question.prompt));
  if (agent_ != nullptr) load.longest_prompt += agent_->schema_tokens + agent_->observation_tokens;
  return load;
}

GenerationEval::Generated GenerationEval::answer(engine::Session& session, const engine::GeneratorLimits& limits,
                                                 Rewards* rewards, const StepInfo& step_info) const {
  std::vector<int64_t> rows(questions_.size());
  std::iota(rows.begin(), rows.end(), 0);
  const auto seed_of = [&](int64_t row) { return inference::sampling_key(rules_.seed.value_or(0), row); };
  const auto request_for = [&](int64_t row) {
    inference::Request request = prompt_encoder_.request(questions_[row].prompt, rules_, seed_of(row));
    request.stop_ids.insert(stop_ids_.begin(), stop_ids_.end());
    return request;
  };
  std::vector<inference::GeneratedText> answers;
  std::optional<GradedEpisodes> episodes;
  if (agent_ != nullptr) {
    episodes = run_episodes({prompts_, rows, 1, rules_, seed_of, stop_ids_}, *agent_, *rewards, prompt_encoder_,
                            session, limits, step_info);
    std::ranges::transform(episodes->trajectories, std::back_inserter(answers), &Trajectory::sampled);
  } else {
    answers = session.sample(std::ssize(questions_), request_for, limits, step_info.should_stop);
  }
  Generated result;
  double matches = 0;
  for (size_t row = 0; row < answers.size(); ++row) {
    const inference::Question& question = questions_[row];
    if (rewards != nullptr && answers[row].finish == inference::Finish::not_finite)
      throw RunError("{}: {}", question.origin, inference::kNotFinite);
    const bool is_exact = data::trim(text::without_reasoning(answers[row].text)) ==
                          data::trim(text::without_reasoning(question.reference));
    Json& line = result.lines.emplace_back(answers[row].to_json(question));
    line.update({{"prompt", prompt_encoder_.tokenizer().decode(question.prompt, false)}, {"exact_match", is_exact}});
    if (Json images = inference::logged_images(question.prompt, prompt_encoder_); !images.empty())
      line["images"] = std::move(images);
    if (episodes) line.update(episodes->log_fields(row));
    matches += is_exact ? 1 : 0;
  }
  result.metrics["exact_match"] = matches / static_cast<double>(answers.size());
  if (rewards == nullptr) return result;
  const RewardResults graded = episodes ? episodes->rewards
                                        : compute_rewards(*rewards, session.everyone(), prompt_encoder_.text(),
                                                          prompts_, rows, answers, step_info);
  for (const int64_t row : rows) result.lines[row].update(graded.rewards[row]);
  result.metrics.update(graded.metrics);
  return result;
}

}  // namespace braid::train
