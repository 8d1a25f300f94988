#pragma once

#include "checkpoint/safetensors/safetensors.h"
#include "checkpoint/storage/manifest.h"
#include "engine/parameters/param_store.h"

namespace braid::checkpoint {

// One rank's file in a checkpoint. Replicas hold the same shard, so each has a part of it.
struct CheckpointPiece {
  SafetensorsImage image;
  Json tensors;  // as a CommitMarker lists them
};

// It reads the store each time that its image is produced.
CheckpointPiece own_piece(const engine::ParamStore& store, comm::World& world);

class Checkpoint {
 public:
  // Every rank calls this. Between them they read every byte, to check it, and all come to the same verdict. A
  // snapshot's folder has no manifest, so that is given.
  Checkpoint(Path folder, comm::Comm& everyone, Json manifest = nullptr);

  const Path& folder() const { return folder_; }
  const Json& run() const { return run_; }
  int64_t step() const { return run_.at("trainer").at("step"); }

  // By their names in the model.
  StoredTensors weights() const;
  void restore(const engine::ParamStore& store) const;
  // False if the store has error-feedback residuals, and this has none from the same layout.
  bool restore_residuals(const engine::ParamStore& store, int rank) const;

 private:
  void open_files(Json manifest, const comm::Comm& everyone);
  const StoredTensor& find(std::string_view kind, const engine::ShardPiece& piece) const;

  Path folder_;
  Json run_;
  StoredTensors tensors_;
};

}  // namespace braid::checkpoint
