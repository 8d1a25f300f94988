#pragma once

#include "core/error.h"
#include "core/json.h"
#include "state/param_store.h"

// The format is described in docs/checkpoints.md.
namespace braid {

constexpr std::string_view kManifestFile = "manifest.json";

// One that this release should be able to read, and cannot. An older one may still be whole.
struct DamagedCheckpoint : InputError {
  using InputError::InputError;
};

// Writes every trained group and `run`, the trainer's own state. Every rank calls this and writes its own slice, and
// `folder` appears whole or not at all.
void write_checkpoint(const Path& folder, const ParamStore& store, const Json& run, World& world);

class Checkpoint {
 public:
  // Every rank calls this. Between them they read every byte, to check it, and all come to the same verdict.
  Checkpoint(Path folder, Comm& everyone);

  const Path& folder() const { return folder_; }
  const Json& run() const { return run_; }

  void restore(const ParamStore& store) const;
  // False if the store has error-feedback residuals, and this has none from the same layout.
  bool restore_residuals(const ParamStore& store, int rank) const;

 private:
  bool open(const Comm& everyone);
  const StoredTensor& find(std::string_view kind, const ShardPiece& piece) const;
  void read_manifest(Json manifest, const Comm& everyone);

  Path folder_;
  Json run_;
  StoredTensors tensors_;
};

}  // namespace braid
