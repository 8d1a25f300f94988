#pragma once

#include <array>

#include "core/dtype.h"
#include "core/files.h"
#include "core/model_spec.h"

// Needs no LibTorch, so that it can be fuzzed.
namespace braid {

constexpr std::array<std::string_view, 3> kSafetensorsTypes{"F32", "BF16", "F16"};

struct HeaderEntry {
  std::string name;
  Shape shape;
  DType dtype;
  int64_t offset;  // in the file
  int64_t bytes;
};

// Checks that the entries account for every byte of the file exactly once.
std::vector<HeaderEntry> read_safetensors_header(const File& file);

}  // namespace braid
