#pragma once

#include "config/settings.h"
#include "train/identity.h"
#include "train/tasks/samples.h"
#include "train/tasks/task.h"

namespace braid::train {

// Everything about a training run that can be read and checked before any weight loads or any file is written.
struct Job : TrainingData {
  std::time_t started = 0;
  std::map<int32_t, std::string> answer_ends;  // the tokens that trained answers end with
  text::PromptDefaults prompt_defaults;        // what the export needs so as to prompt as training does
  std::string tokens_cut;                      // in words, or empty if max_length cut none
  std::map<int32_t, std::string>
      taught_tokens;  // those, and the other added tokens that an adapter is trained to write
  std::optional<Samples> samples;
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

// Every rank calls this.
PreparedJob prepare_job(const config::Settings& settings, const FirstStart& first, comm::Comm& everyone);
// As much of that as a plan needs: no weights, and the data only if some is named.
PreparedJob outline_job(const config::Settings& settings, int ranks);

}  // namespace braid::train
