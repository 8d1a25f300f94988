#pragma once

#include "config/import/importer.h"

// Files for DeepSpeed and Accelerate, as `to` chooses. The options that they take have zero filled in.
namespace braid::config {

// Without what a recipe or a tool's default has set and the format cannot express, of which it warns. What the user has
// set so is an InputError.
Options expressible_options(const Settings& settings, RankCount count);

std::string to_deepspeed(const Options& options);
// `block_class` may be empty, and `precision` is not auto.
std::string to_accelerate(const Options& options, RankCount count, std::string_view block_class);

}  // namespace braid::config
