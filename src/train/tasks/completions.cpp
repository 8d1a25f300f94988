#include "train/tasks/completions.h"

#include <algorithm>

#include "base/error.h"

namespace braid::train {

std::vector<inference::GeneratedText> sample_completions(const CompletionBatch& batch,
                                                         const TrainingData& training_data, engine::Session& session,
                                                         const StepInfo& step_info) {
  const auto request_for = [&](int64_t index) {
    const std::span<const int32_t> prompt = batch.prompts[batch.rows[index / batch.group_size]].tokens;
    return training_data.prompt_encoder->request({prompt.begin(), prompt.end()}, batch.params, batch.seed_of(index));
  };
  std::vector<inference::GeneratedText> completions = session.sample(
      batch.size(), request_for, session.engine().limits_for(*training_data.rollout_load), step_info.should_stop);
  if (std::ranges::count(completions, inference::Finish::not_finite, &inference::GeneratedText::finish) > 0)
    throw RunError("{}", kNotFiniteInTraining);
  return completions;
}

data::LabelledTokens with_completion(data::Sample prompt, const inference::GeneratedText& completion) {
  data::LabelledTokens sequence{
      "", {prompt.tokens.begin(), prompt.tokens.end()}, {prompt.labels.begin(), prompt.labels.end()}};
  for (auto* ids : {&sequence.tokens, &sequence.labels})
    ids->insert(ids->end(), completion.tokens.begin(), completion.tokens.end());
  return sequence;
}

Json length_metrics(std::span<const inference::GeneratedText> completions) {
  const auto length = [](const inference::GeneratedText& completion) { return completion.tokens.size(); };
  double tokens = 0;
  for (const inference::GeneratedText& completion : completions) tokens += static_cast<double>(length(completion));
  const auto count = static_cast<double>(completions.size());
  return {{"completion_length", tokens / count},
          {"longest_completion", length(*std::ranges::max_element(completions, {}, length))},
          {"truncated_fraction", static_cast<double>(std::ranges::count(completions, inference::Finish::length,
                                                                        &inference::GeneratedText::finish)) /
                                     count}};
}

Json completion_line(const TrainingData& training_data, int64_t row, const inference::GeneratedText& completion) {
  const std::span<const int32_t> prompt = training_data.train_rows[row].tokens;
  Json line = completion.to_json({training_data.train_rows.origin(row), {prompt.begin(), prompt.end()}});
  line["prompt"] = training_data.prompt_encoder->tokenizer().decode(prompt, false);
  if (Json images = inference::logged_images(prompt, *training_data.prompt_encoder); !images.empty())
    line["images"] = std::move(images);
  return line;
}

}  // namespace braid::train
