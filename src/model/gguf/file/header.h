#pragma once

#include <map>

#include "base/json.h"
#include "base/specs/model_spec.h"

namespace braid::gguf {

struct TensorEntry {
  Shape shape;         // outermost dimension first, as in ATen
  uint32_t type = 0;   // ggml's id
  int64_t offset = 0;  // from the start of the file
};

// All that a GGUF file says before its tensors' data.
struct Header {
  Json metadata = Json::object();
  std::map<std::string, TensorEntry> tensors{};
};

// Throws an InputError that names the cause if the header is damaged. It does not check that the data is all there.
Header read_header(const File& file);

// Returns the values of an fp32 vector, or none if the file has no such tensor.
std::vector<float> read_vector(const File& file, const Header& header, const std::string& name);

}  // namespace braid::gguf
