#pragma once

#include "model/source/model_source.h"

namespace braid::model {

// An export's README.md. One that Braid did not write is never replaced or removed.
struct ModelCard {
  std::string base;  // a hub name or a path
  Json options;      // the options of the run that trained it; null if unknown
  bool has_seen_images = false;

  // `run` is a run's record, or a checkpoint's.
  static ModelCard of_run(std::string base, const Json& run);
  // Builds the card from the source's checkpoint, or from the run whose folder holds the source.
  static ModelCard of_stored(const ModelSource& source);

  void write(const Path& folder, bool of_adapter, bool is_wrapper) const;
  static void remove_from(const Path& folder);
};

}  // namespace braid::model
