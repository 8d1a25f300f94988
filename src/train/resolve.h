#pragma once

#include "config/settings.h"
#include "models/builder.h"

namespace braid {

// Refuses settings that contradict each other, or would have no effect, all in one message.
void check_training_settings(const Settings& settings);

struct Resolved {
  Options options;  // with the batch size, the rate and the adapter's options filled in
  Tuning tuning;
};

// `continued` is the adapter that `model` names, if it names one.
Resolved resolve_training(const Settings& settings, const std::optional<AdapterConfig>& continued);

// Refuses a name in lora_target_modules or modules_to_save that matched nothing.
void check_module_names(const Options& resolved, const ModelSpec& model);

}  // namespace braid
