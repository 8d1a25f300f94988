#pragma once

#include <span>

#include "model/specs/architecture.h"

namespace braid::model {

// Returns every architecture that Braid implements.
std::span<const Architecture* const> architectures();

}  // namespace braid::model
