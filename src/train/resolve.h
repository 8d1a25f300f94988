#pragma once

#include "config/settings.h"
#include "data/dataset.h"
#include "model/builder/builder.h"

namespace braid::train {

// Rejects settings that contradict each other or would have no effect, and reports them all in one message.
void check_training_settings(const config::Settings& settings, int ranks);

// Rejects a parallel layout that this model is too small for.
void check_layout(const config::Options& options, int ranks, const ModelSpec& model);

// Fills in the defaults that do not depend on the model.
config::Options with_default_values(config::Options options, int ranks, bool trains_adapter);

// Returns global_batch_size under packing, which depends on the lengths of the rows.
int64_t rows_in_packed_batch(const config::Options& given, int ranks, const data::Dataset& rows);

struct Resolved {
  config::Options options;  // with the batch size, learning rate and adapter options filled in
  model::Tuning tuning;
};

// `continued` is the adapter that `model` names, if it names one.
Resolved resolve_training(const config::Settings& settings, const model::ModelConfig& config,
                          const std::optional<model::AdapterConfig>& continued, int ranks);

// Rejects a name in lora_target_modules or modules_to_save that matches no module.
void check_new_adapter(const config::Options& resolved, const model::AdapterConfig& adapter,
                       const model::ModelConfig& config);

// An adapter's shape is fixed: the user may repeat its settings, but not change them.
void check_continued_adapter(const config::Settings& settings, const model::AdapterConfig& adapter,
                             const model::ModelConfig& config);

}  // namespace braid::train
