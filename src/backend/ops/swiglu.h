#pragma once

#include "backend/device/context.h"

namespace braid::ops {

// silu(gate) x up, from rows that hold the gate and then the up projection. `routing_weights` is a column of fp32
// factors.
Tensor swiglu(Context& context, const Tensor& gate_up, const Tensor& routing_weights = {});

// Replaces `gate_up` and `routing_weights` with their gradients.
void swiglu_backward(Context& context, const Tensor& gradient, const Tensor& gate_up,
                     const Tensor& routing_weights = {});

}  // namespace braid::ops
