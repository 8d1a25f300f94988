#pragma once

#include "engine/engine.h"
#include "model/export/model_card.h"

namespace braid::model {

struct ExportRequest {
  Path folder;
  DType dtype = DType::f32;
  std::map<std::string, std::string> chat_templates;  // each file's path in the folder, and its text
  std::set<int32_t> stop_ids;                         // added to the generation config's
  Json special_tokens = Json::object();               // in place of the tokenizer's
  ModelCard card{};
};

DType export_type(const config::Options& options, DType precision);
// The narrowest that holds its stored weights, or the one that a checkpoint's run exports.
DType own_type(const Pretrained& pretrained);
ExportRequest export_request(const ModelSource& source, const config::Options& options, DType precision);

// Writes what was trained: the model as transformers loads it, or the adapter as PEFT does. Every rank calls this. The
// first writes, and the others send it their pieces, one tensor at a time.
void export_trained(const engine::Engine& engine, const ExportRequest& request);

// The same, of a model, adapter or checkpoint as it is stored.
void export_stored(const Pretrained& pretrained, const ExportRequest& request);

// Writes the base with its adapter folded in, from files to file, one tensor at a time.
void export_merged(const Pretrained& pretrained, const ExportRequest& request);

// One tensor of the whole model, in fp32, for an export in another format. An adapter is folded in, and a checkpoint
// that is `saved_as` the type that it was trained in gives the values that its layers saw.
Tensor whole_model_tensor(const Pretrained& pretrained, const std::string& name, DType saved_as);

// The files in `folder` that an export writes or would be confused with. Each export replaces them all, so that no
// folder holds both a model and an adapter.
std::vector<Path> model_files_in(const Path& folder);

// An InputError if writing to `folder` would replace the very files being read, or if it is not a folder.
void check_output_folder(const ModelSource& source, const Path& folder);

}  // namespace braid::model
