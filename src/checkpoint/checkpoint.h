#pragma once

#include "checkpoint/safetensors/safetensors.h"
#include "checkpoint/storage/manifest.h"
#include "engine/parameters/param_store.h"

// What a checkpoint holds, and how it is read. storage/staging.h writes and commits the shard files, for train/saver.h
// in the background and for Session::save at once.
namespace braid::checkpoint {

// One rank's shard file in a checkpoint. Data-parallel replicas hold the same shard, so each saves a part of it.
struct ShardFile {
  SafetensorsImage image;
  Json tensors;  // the ranges in the file, as CommitMarker::tensors lists them
};

// Describes this rank's shard file. Its image reads the store's current values each time that it is produced.
ShardFile shard_file_of_rank(const engine::ParamStore& store, comm::World& world);

class Checkpoint {
 public:
  // A collective call. The ranks split the files between them to verify every checksum, and all throw if any finds
  // damage. A snapshot's folder has no manifest file, so the caller passes `manifest` for one.
  Checkpoint(Path folder, comm::Comm& everyone, Json manifest = nullptr);

  const Path& folder() const { return folder_; }
  const Json& run() const { return run_; }
  int64_t step() const { return run_.at("trainer").at("step"); }

  // Returns the saved weights, keyed by their names in the model.
  StoredTensors weights() const;
  void restore(const engine::ParamStore& store) const;
  // Returns false if the store has error-feedback residuals and the checkpoint has none from the same layout.
  bool restore_residuals(const engine::ParamStore& store, int rank) const;

 private:
  void open_files(Json manifest, const comm::Comm& everyone);
  const StoredTensor& find(std::string_view kind, const engine::ShardPiece& piece) const;

  Path folder_;
  Json run_;
  StoredTensors tensors_;
};

}  // namespace braid::checkpoint
