#pragma once

#include "base/files.h"
#include "config/options.h"

namespace braid::train {

// A model's repository on the Hugging Face Hub.
struct HubRepository {
  std::string name;
  bool is_private = true;

  // As in transformers, the repository is named after `folder` unless hub_model_id is set.
  static HubRepository of(const config::Options& options, const Path& folder);
};

// Creates the repository before a run, so that the run does not end in an upload that was never possible. Throws an
// InputError if the client is missing or the hub refuses, and only warns if the hub cannot be reached.
void prepare_upload(const HubRepository& repository);

// Uploads the model, adapter or GGUF export in `folder` as one commit, and returns the repository's address. Throws
// Interrupted at a stop signal.
std::string upload_model(const Path& folder, const HubRepository& repository);

// The same for the result of a run that has finished. Returns false if it was interrupted.
bool push_result(const Path& folder, const HubRepository& repository);

}  // namespace braid::train
