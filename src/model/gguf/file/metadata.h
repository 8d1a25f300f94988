#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

namespace braid::gguf {

// llama.cpp rejects a key whose type is not exactly the one that it expects.
using Value = std::variant<uint32_t, int32_t, float, bool, std::string, std::vector<int32_t>, std::vector<float>,
                           std::vector<std::string>>;
using Metadata = std::map<std::string, Value>;

}  // namespace braid::gguf
