#pragma once

#include "model/hf/pretrained.h"

namespace braid::gguf {

// Writes model.gguf and its Modelfile in the options' output_dir, and leaves all else there alone. An adapter is folded
// into its base. If this fails, the files that were there are as they were.
void export_gguf(const model::Pretrained& pretrained, const config::Options& options);

}  // namespace braid::gguf
