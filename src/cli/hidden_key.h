#pragma once

#include <span>
#include <string>
#include <vector>

namespace braid::cli {

// Returns the arguments, and overwrites the value of --api-key with asterisks where ps and /proc would show it to every
// user. Workers are started with those asterisks, and get the key from BRAID_API_KEY, which this sets.
std::vector<std::string> read_arguments_and_hide_key(std::span<char*> arguments);

}  // namespace braid::cli
