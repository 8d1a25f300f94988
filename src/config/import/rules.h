#pragma once

#include "config/import/importer.h"

// The usual things to do about a key, of which the tools' tables are made.
namespace braid::config::keys {

using Action = std::function<void(const Key&)>;
using Choices = std::vector<std::pair<std::string_view, std::string>>;

// The same value under another name.
Action to(std::string_view option);
// Each choice has the tool's words, between spaces, and Braid's. Others are refused.
Action to(std::string_view option, Choices choices);
std::string choose(const Key& key, const Choices& choices);
// A switch. When it is off, the option is left to others.
Action if_on(std::string_view option, std::string word);
Action section(KeyTable table);
// Another rule reads it.
inline void read_elsewhere(const Key& /*key*/) {}

// A word may be a preset or a hub name, and too long for a path.
bool is_there(const Path& path);

enum Type { kAny, kSwitch, kNumber };
Action no_bearing(Type type, std::string_view reason);
// What Braid does not have. The key may be there, as long as it is off.
Action lacks(std::string_view reason);
// Braid always does what these values say.
Action only(std::string_view values, std::string_view reason);

constexpr std::string_view kOwnKernels = "Braid has its own fused kernels";
constexpr std::string_view kOwnTransfers = "Braid plans its own buffers and transfers";
constexpr std::string_view kOwnLogs = "every step is logged, in output_dir";
constexpr std::string_view kOwnCheckpoints = "Braid has its own checkpoints, and exports the whole model";
constexpr std::string_view kOwnLoading = "Braid reads the model's files itself";
constexpr std::string_view kOwnReading = "Braid reads, tokenizes and caches rows itself";
constexpr std::string_view kNoPadding = "rows are computed packed, with no padding";
constexpr std::string_view kOwnLaunch = "Braid starts and connects its own ranks";
constexpr std::string_view kNotImplemented = "Braid does not implement this";
constexpr std::string_view kNoTracker = "Braid reports to TensorBoard alone, in output_dir; remove this";
constexpr std::string_view kNoUpload = "Braid uploads nothing; remove this, and upload output_dir afterwards";

}  // namespace braid::config::keys
