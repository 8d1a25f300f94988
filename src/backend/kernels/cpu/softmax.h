#pragma once

#include <span>

#include "backend/kernels/views.h"

namespace braid::kernels::cpu {

// Converts one row of logits to fp32.
void upcast_logits(Rows logits, float* to);

// Computes exp((logit - highest) / temperature) on the calling thread. The highest logit gives exactly 1.
void softmax_weights(std::span<const float> logits, float highest, float temperature, float* weights);

}  // namespace braid::kernels::cpu
