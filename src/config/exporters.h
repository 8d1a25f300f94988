#pragma once

#include "config/import/importer.h"

// Writes DeepSpeed and Accelerate configs, as the option `to` chooses. The writers need `options.zero` to be set.
namespace braid::config {

// Returns the options that the target format can express. One that it cannot express is dropped with a warning if a
// recipe or a tool's default set it, and is an InputError if the user did.
Options expressible_options(const Settings& settings, RankCount count);

std::string to_deepspeed(const Options& options);
// `block_class` is the transformer layer class that FSDP wraps, and may be empty. `options.precision` must not be auto.
std::string to_accelerate(const Options& options, RankCount count, std::string_view block_class);

}  // namespace braid::config
