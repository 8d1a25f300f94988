#pragma once

#include "model/hf/pretrained.h"

namespace braid::gguf {

struct ExportOptions {
  std::string model;  // as the user named it, for messages
  Path output_dir;
  bool overwrite_output_dir = false;
  std::string type = "auto";
  bool will_be_read = false;  // Braid will read the file back, so an architecture that it only writes is refused
};

// Writes model.gguf and its Modelfile to output_dir, and touches no other model files. An adapter is merged into its
// base. If this fails, the existing files are unchanged. Returns the GGUF file's path.
Path export_gguf(const model::Pretrained& pretrained, const ExportOptions& options);

// The same for an adapter alone, as adapter.gguf, with the chat template that it was trained with.
Path export_gguf_adapter(const model::Pretrained& pretrained, const ExportOptions& options);

}  // namespace braid::gguf
