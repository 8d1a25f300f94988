#pragma once

#include "config/settings.h"
#include "train/identity.h"
#include "train/tasks/generation_eval.h"
#include "train/tasks/task.h"

namespace braid::train {

// Everything about a training run that can be read and checked before any weight loads or any file is written.
struct Job : TrainingData {
  std::time_t started = 0;
  std::map<int32_t, std::string> stop_tokens;  // text of each token that ends a trained answer
  text::PromptDefaults prompt_defaults;        // lets the export format prompts as training did
  std::string tokens_cut;                      // description of what max_length truncated, or empty if nothing
  // The stop tokens and, when training an adapter, the other added tokens that occur in the labels.
  std::map<int32_t, std::string> taught_tokens;
  std::optional<GenerationEval> samples;
  Identity identity;

  std::set<int32_t> stop_ids() const;
};

struct PreparedJob {
  Job job;
  model::Pretrained pretrained;
};

// What a resumed run keeps from when it was first started.
struct FirstStart {
  std::time_t time = 0;  // the date that the chat template sees
  std::optional<Identity> identity;
};

// Opens the model, loads the data and starts the rewards. Every rank calls this.
PreparedJob prepare_job(const config::Settings& settings, const FirstStart& first, comm::Comm& everyone);
// Prepares only what planning needs: it reads no weights, and loads data only if the options name some.
PreparedJob prepare_job_for_planning(const config::Settings& settings, int ranks);

}  // namespace braid::train
