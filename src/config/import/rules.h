#pragma once

#include "config/import/importer.h"

// The common actions on a config key, from which the tools' tables are built.
namespace braid::config::keys {

using Action = std::function<void(const Key&)>;
using Choices = std::vector<std::pair<std::string_view, std::string>>;

// Passes the value unchanged to a Braid option.
Action to(std::string_view option);
// Translates the value. Each choice pairs the tool's words, separated by spaces, with Braid's. Other values are
// refused.
Action to(std::string_view option, Choices choices);
std::string choose(const Key& key, const Choices& choices);
// Sets the option to `word` if the key is true. If it is false, the option is left for other keys to set.
Action if_on(std::string_view option, std::string word);
Action section(KeyTable table);
// The action for a key that another rule reads.
inline void read_elsewhere(const Key& /*key*/) {}

// Never throws, since the word may be a preset or a hub name that is too long for a path.
bool path_exists(const Path& path);

enum Type { kAny, kSwitch, kNumber };
// For a key that has no effect in Braid. Its value is still checked against `type`.
Action ignored(Type type, std::string_view reason);
// For a feature that Braid does not have. The key is accepted only if it is off.
Action unsupported(std::string_view reason);
// Accepts only these values, which describe what Braid always does.
Action only(std::string_view values, std::string_view reason);
// For a key that says where, or whether, a tracker's data goes. The tracker's client reads that from the environment
// variable of the same name, so the key is refused if the tracker is on and the variable is not set.
Action tracker_variable(std::string_view tracker);

constexpr std::string_view kOwnKernels = "Braid has its own fused kernels";
constexpr std::string_view kOwnTransfers = "Braid plans its own buffers and transfers";
constexpr std::string_view kOwnLogs = "every step is logged, in output_dir";
constexpr std::string_view kOwnCheckpoints = "Braid has its own checkpoints, and exports the whole model";
constexpr std::string_view kOwnLoading = "Braid reads the model's files itself";
constexpr std::string_view kOwnReading = "Braid reads, tokenizes and caches rows itself";
constexpr std::string_view kNoPadding = "rows are computed packed, with no padding";
constexpr std::string_view kOwnLaunch = "Braid starts and connects its own ranks";
constexpr std::string_view kNotImplemented = "Braid does not implement this";
constexpr std::string_view kNoTracker = "Braid reports to TensorBoard, MLflow and W&B alone; remove this";
constexpr std::string_view kOwnTrackers = "report_to and a tracker's own environment variables set it up";

}  // namespace braid::config::keys
