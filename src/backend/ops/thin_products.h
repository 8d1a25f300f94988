#pragma once

#include "backend/device/context.h"

namespace braid::ops {

// out (+)= a b, as matmul() takes it.
struct Product {
  Tensor a;
  Tensor b;
  Destination out;
  double factor = 1;
};

// Computes products that each have one small dimension, such as a LoRA rank. A GPU runs them in one launch, so none
// may write what another reads or writes.
void multiply_thin(Context& context, std::span<const Product> products);

}  // namespace braid::ops
