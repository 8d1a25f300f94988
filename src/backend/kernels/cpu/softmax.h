#pragma once

#include <span>

namespace braid::kernels::cpu {

// Computes exp((logit - highest) / temperature) on the calling thread. The highest logit gives exactly 1.
void softmax_weights(std::span<const float> logits, float highest, float temperature, float* weights);

}  // namespace braid::kernels::cpu
