#pragma once

#include "core/json.h"

namespace braid {

struct ModelCard {
  std::string base;  // a hub name or a path
  Json options;      // of the run that trained it; null if that is not known

  // As README.md, unless the folder has one that Braid did not write.
  void write(const Path& folder, bool of_adapter) const;
};

}  // namespace braid
