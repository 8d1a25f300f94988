#include "train/agreement.h"

#include <set>

#include <fmt/ranges.h>

#include "backend/comm/messages.h"
#include "backend/device/device.h"
#include "base/error.h"
#include "engine/from_options.h"

namespace braid::train {

void check_ranks_agree(const Job& job, int64_t resumed_step, comm::World& world) {
  // These options may differ between nodes. Files may have other paths there, and are compared by their contents.
  const std::set<std::string_view> per_node_options{"model",      "base_model", "data",    "eval_data", "chat_template",
                                                    "output_dir", "resume",     "threads", "device",    "offload_dir"};
  Json this_rank;
  for (const config::OptionArea& area : config::option_table()) {
    for (const config::Option& option : area.options) {
      if (area.name != "Launch" && area.name != "Sharing" && area.name != config::kOtherToolsArea &&
          (option.commands & config::kTrain) != 0 && !per_node_options.contains(option.name))
        this_rank[option.name] = config::option_value(job.options, option);
    }
  }
  this_rank["precision"] = name_of(ops::choose_precision(engine::device_request(job.options)));
  const Json contents{{"the kind of device", ops::open_device(job.options.device).is_cpu() ? "cpu" : "gpu"},
                      {"the model's fingerprint", job.identity.model},
                      {"the training rows' fingerprint", job.identity.data},
                      {"the evaluation rows' fingerprint", job.eval_rows.fingerprint()},
                      {"the step to resume from", resumed_step}};
  this_rank.update(contents);

  const Json first_rank = comm::broadcast(world.everyone(), this_rank);
  std::vector<std::string> differences;
  for (const auto& [name, value] : this_rank.items()) {
    if (value == first_rank.value(name, Json())) continue;
    differences.push_back(
        fmt::format("{} is {} here, and {} there", name, excerpt(value), excerpt(first_rank.value(name, Json()))));
  }
  if (!differences.empty()) throw InputError("its job is not rank 0's:\n  {}", fmt::join(differences, "\n  "));
  comm::barrier(world.everyone());
}

}  // namespace braid::train
