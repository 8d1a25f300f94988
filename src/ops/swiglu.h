#pragma once

#include "ops/context.h"

namespace braid::ops {

// silu(gate) x up, from rows that hold the gate and then the up projection.
Tensor swiglu(Context& context, const Tensor& gate_up);

// Replaces `gate_up` with its gradient.
void swiglu_backward(Context& context, const Tensor& gradient, const Tensor& gate_up);

}  // namespace braid::ops
