#include "train/samples.h"

#include "comm/messages.h"
#include "core/arithmetic.h"
#include "data/field.h"
#include "generate/generator.h"

namespace braid {
namespace {

constexpr int64_t kUsualSamples = 16;
// More would be little faster on a CPU, and their cache would compete with the training step for memory.
constexpr int64_t kSamplesAtOnce = 8;

AnswerRules rules_for_samples(const Options& options, int64_t vocabulary) {
  const std::string& text = options.eval_generation_config.text;
  const Json config = text.empty() ? Json::object() : Json::parse(text);
  try {
    Fields fields(config);
    AnswerRules defaults = answer_rules_of(options);
    const std::optional<bool> samples = fields.flag("do_sample");
    if (samples == true) defaults.sampling.temperature = 1;
    AnswerRules rules = read_answer_rules(fields, std::move(defaults), vocabulary);
    fields.refuse_others();
    const Sampling& sampling = rules.sampling;
    if (samples && *samples != (sampling.temperature > 0)) throw FieldError("do_sample", "temperature says otherwise");
    if (sampling.temperature == 0 && (sampling.top_k > 0 || sampling.top_p < 1 || sampling.min_p > 0))
      throw InputError("top_k, top_p and min_p have no effect at temperature 0");
    return rules;
  } catch (const InputError& error) {
    throw InputError("eval_generation_config: {}", error.what());
  }
}

}  // namespace

std::optional<Samples> Samples::asked_for(const Options& options, const Pretrained& pretrained, const Dataset& rows,
                                          std::set<int32_t> stop_ids) {
  if (!options.eval_limit && options.eval_generation_config.text.empty()) return std::nullopt;
  Samples samples(pretrained);
  samples.rules_ = rules_for_samples(options, samples.speaker_.vocabulary());
  if (!samples.rules_.ignore_eos) samples.stop_ids_ = std::move(stop_ids);
  for (int64_t row = 0; row < std::min(rows.size(), options.eval_limit.value_or(kUsualSamples)); ++row)
    samples.questions_.emplace_back(question_in(rows[row], samples.speaker_.tokenizer())).origin = rows.origin(row);
  return samples;
}

GeneratorLimits Samples::limits(int64_t micro_batch_tokens) const {
  int64_t longest = 0;
  for (const Question& question : questions_) longest = std::max(longest, std::ssize(question.prompt));
  const int64_t sequences = std::min(kSamplesAtOnce, std::ssize(questions_));
  const int64_t context = round_up(longest + rules_.max_tokens.value_or(0), kPageTokens);
  // The scheduler keeps a page to spare for each.
  return {sequences, std::min(micro_batch_tokens, std::max(longest, sequences)), context,
          sequences * (context + kPageTokens)};
}

Json Samples::answer(Engine& engine) const {
  Generator generator(engine, limits(engine.micro_batch_tokens));
  const auto leading = all_gather(engine.world.everyone(), generator.leads()).get<std::vector<bool>>();
  const size_t leaders = std::ranges::count(leading, true);
  std::map<size_t, WholeAnswer> own;
  for (size_t row = std::count(leading.begin(), leading.begin() + engine.world.rank(), true);
       generator.leads() && row < questions_.size(); row += leaders) {
    Request request = speaker_.request(questions_[row].prompt, rules_, sampling_key(rules_.seed.value_or(0), row));
    request.stop_ids.insert(stop_ids_.begin(), stop_ids_.end());
    request.on_piece = [&answer = own[row]](const Piece& piece) { answer.add(piece); };
    generator.submit(std::move(request));
  }
  generator.finish();

  Json numbered = Json::array();
  for (const auto& [row, answer] : own) {
    Json line = answer.to_json(questions_[row]);
    line["prompt"] = speaker_.tokenizer().decode(questions_[row].prompt, false);
    line["exact_match"] = trim(answer.text) == trim(questions_[row].reference);
    numbered.push_back(Json::array({row, std::move(line)}));
  }
  Json lines = Json::array();
  for (const Json& of_rank : all_gather(engine.world.everyone(), numbered)) {
    for (const Json& entry : of_rank) lines[entry[0].get<size_t>()] = entry[1];
  }
  return lines;
}

}  // namespace braid
