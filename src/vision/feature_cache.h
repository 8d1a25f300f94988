#pragma once

#include <optional>

#include "base/files.h"
#include "base/specs/image_tokens.h"

namespace braid::vision {

// Where a run saves its checkpoints and its result, and how much room they need.
struct RunOutput {
  Path folder;
  int64_t bytes = 0;
};

// A frozen tower's features on disk, in a file for each view. Ranks and runs with the same tower share the files.
class FeatureCache {
 public:
  // `tower` is a hash of all that the features depend on, beside the image. Other towers' folders that have not been
  // used for two weeks are deleted. The cache never takes the room that `output` needs.
  FeatureCache(const std::string& tower, const RunOutput& output);

  bool has(const ImageView& view) const;
  // Returns nothing if the file is missing or damaged.
  std::optional<std::string> read(const ImageView& view) const;
  // If the disk is nearly full or cannot be written, this warns once, and the features are computed again later.
  void write(const ImageView& view, std::string features);

 private:
  Path path_of(const ImageView& view) const;

  Path folder_;
  int64_t output_bytes_;  // zero if the output is on another disk
  bool can_write_ = true;
};

}  // namespace braid::vision
