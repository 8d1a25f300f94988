#pragma once

#include "backend/device/context.h"

namespace braid::ops {

// A gated linear unit, such as SwiGLU or GeGLU: activation(gate) x up, from rows that hold the gate and then the up
// projection. `routing_weights` is a column of fp32 factors.
Tensor glu(Context& context, Activation activation, const Tensor& gate_up, const Tensor& routing_weights = {});

// Replaces `gate_up` and `routing_weights` with their gradients.
void glu_backward(Context& context, Activation activation, const Tensor& gradient, const Tensor& gate_up,
                  const Tensor& routing_weights = {});

}  // namespace braid::ops
