#pragma once

#include "model/hf/pretrained.h"

namespace braid::gguf {

// Writes model.gguf and its Modelfile to output_dir, and touches no other model files. An adapter is merged into its
// base. If this fails, the existing files are unchanged.
void export_gguf(const model::Pretrained& pretrained, const config::Options& options);

}  // namespace braid::gguf
