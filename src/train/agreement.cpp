#include "train/agreement.h"

#include <set>

#include <fmt/ranges.h>

#include "backend/comm/messages.h"
#include "backend/device/device.h"
#include "base/error.h"
#include "engine/engine.h"

namespace braid::train {

void check_ranks_agree(const Job& job, int64_t resumed_step, comm::World& world) {
  // A node's own business. Files may lie at other paths there, and are compared by their contents.
  const std::set<std::string_view> free{"model",      "base_model", "data",    "eval_data", "chat_template",
                                        "output_dir", "resume",     "threads", "device",    "offload_dir"};
  Json own;
  for (const config::OptionArea& area : config::option_table()) {
    for (const config::Option& option : area.options) {
      if (area.name != "Launch" && area.name != config::kOtherToolsArea && (option.commands & config::kTrain) != 0 &&
          !free.contains(option.name))
        own[option.name] = config::option_value(job.options, option);
    }
  }
  own["precision"] = name_of(engine::choose_precision(job.options));
  const Json contents{{"the kind of device", ops::open_device(job.options.device).is_cpu() ? "cpu" : "gpu"},
                      {"the model's fingerprint", job.identity.model},
                      {"the training rows' fingerprint", job.identity.data},
                      {"the evaluation rows' fingerprint", job.eval_rows.fingerprint()},
                      {"the step to go on from", resumed_step}};
  own.update(contents);

  const Json first = comm::broadcast(world.everyone(), own);
  std::vector<std::string> differences;
  for (const auto& [name, value] : own.items()) {
    if (value == first.value(name, Json())) continue;
    differences.push_back(
        fmt::format("{} is {} here, and {} there", name, excerpt(value), excerpt(first.value(name, Json()))));
  }
  if (!differences.empty()) throw InputError("its job is not rank 0's:\n  {}", fmt::join(differences, "\n  "));
  comm::barrier(world.everyone());
}

}  // namespace braid::train
