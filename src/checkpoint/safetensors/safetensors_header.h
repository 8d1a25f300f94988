#pragma once

#include <array>

#include "base/files.h"
#include "base/specs/dtype.h"
#include "base/specs/model_spec.h"

// The header parser does not depend on LibTorch, so that it can be fuzzed.
namespace braid::checkpoint {

constexpr std::array<std::string_view, 3> kSafetensorsTypes{"F32", "BF16", "F16"};
constexpr std::string_view kSafetensorsFp8 = "F8_E4M3";

struct HeaderEntry {
  std::string name;
  Shape shape;
  DType dtype;
  int64_t offset;  // in the file
  int64_t bytes;
  bool is_fp8;  // stored as one byte per element; `dtype` is then fp32, the type of the dequantised values
  bool is_u8;   // bytes that only a quantiser can interpret
};

// Checks that the entries account for every byte of the file exactly once.
std::vector<HeaderEntry> read_safetensors_header(const File& file);

}  // namespace braid::checkpoint
