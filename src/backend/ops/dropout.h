#pragma once

#include "backend/device/context.h"

namespace braid::ops {

// The mask is a function of each row's key, the salt and the column. So backward is this op again, and a token's mask
// does not depend on what it was packed with.
Tensor dropout(Context& context, const Tensor& x, const Tensor& row_keys, uint64_t salt, double rate);

}  // namespace braid::ops
