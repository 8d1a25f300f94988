#pragma once

#include <cstdint>
#include <span>

namespace braid {

// The likeliest token at temperature 0. Otherwise the one that `uniform`, in [0, 1), falls on in the softmax.
int32_t sample(std::span<const float> logits, double temperature, double uniform);

}  // namespace braid
