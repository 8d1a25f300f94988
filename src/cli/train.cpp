#include <ranges>

#include "cli/commands.h"
#include "core/log.h"
#include "launch/commands.h"
#include "launch/launcher.h"
#include "launch/watchdog.h"
#include "train/resolve.h"
#include "train/worker.h"

namespace braid::cli {
namespace {

ExitStatus status_of(Outcome outcome) {
  return outcome == Outcome::finished ? kDone : kStoppedAndSaved;
}

std::vector<std::string> own_arguments() {
  std::string line = read_file("/proc/self/cmdline");
  line.pop_back();
  std::vector<std::string> words;
  for (const auto word : std::views::split(line, '\0') | std::views::drop(1))
    words.emplace_back(word.begin(), word.end());
  return words;
}

}  // namespace

// One process may be a whole run, a launcher, or a worker that some launcher has started.
ExitStatus train(const Settings& settings) {
  const Options& options = settings.options();
  const std::optional<Seat> seat = options.print_launch.on ? std::nullopt : read_seat(options);
  if (!seat) check_launch_options(options);
  const NodePlan node = plan_node(options, seat);
  const int ranks = seat ? seat->world_size : node.ranks * options.nnodes.value_or(1);
  // The launcher has given the warnings, or the first rank will.
  log::silence_this_thread(seat && (seat->rank > 0 || seat->launcher == "braid"));
  check_training_settings(settings, ranks);
  log::silence_this_thread(false);

  if (options.print_launch.on) {
    fmt::print("{}", launch_commands(settings, node.ranks, node.on_cpu));
    return kDone;
  }
  if (seat && !seat->launcher.empty()) die_with_parent();
  if (ranks == 1) {
    World alone;
    return status_of(braid::train(settings, alone));
  }
  if (seat) return status_of(train_as_worker(settings, *seat));
  return static_cast<ExitStatus>(launch_workers(settings, node.ranks, own_arguments()));
}

}  // namespace braid::cli
