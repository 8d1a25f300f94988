#include "config/session_options.h"

#include <set>

#include <fmt/ranges.h>

#include "base/error.h"

namespace braid::config {

bool session_takes(const Option& option) {
  using Names = std::set<std::string_view>;
  static const Names kAreas{"Job", "Adapters", "Experts", "Hardware", "Launch", "Layout", "Lossy", "Lossy exchange"};
  static const Names kExceptions{"task", "output_dir", "recipe", "trace", "print_launch", "step_timeout"};
  static const Names kForRows{"columns",        "prompt_template", "answer_template",      "placeholders",
                              "row_shapes",     "max_length",      "drop_long_rows",       "train_on",
                              "prompt_format",  "alpaca_prompt",   "completion_only_loss", "add_tokens",
                              "special_tokens", "chat_template",   "chat_template_kwargs", "system_prompt"};
  static const Names kForTraining{"global_batch_size", "learning_rate", "weight_decay", "decay_norms_and_biases",
                                  "max_grad_norm",     "adam_beta1",    "adam_beta2",   "adam_epsilon",
                                  "save_dtype"};
  if ((option.commands & kTrain) == 0 || kExceptions.contains(option.name)) return false;
  if (kForRows.contains(option.name) || kForTraining.contains(option.name)) return true;
  return std::ranges::any_of(kAreas, [&](std::string_view area) {
    return std::ranges::count(area_named(area).options, option.name, &Option::name) > 0;
  });
}

void check_session_options(const Settings& settings) {
  std::vector<std::string_view> refused;
  for (const auto& [name, source] : settings.sources()) {
    if (!session_takes(find_option(name, settings.command(), source))) refused.emplace_back(name);
  }
  if (refused.empty()) return;
  throw InputError(
      "{} would have no effect on a session. Your loop chooses the rows, the loss and the learning rate of each step, "
      "and when to evaluate and save",
      fmt::join(refused, ", "));
}

}  // namespace braid::config
