#pragma once

#include "backend/device/context.h"
#include "backend/kernels/sampling.h"

namespace braid::ops {

// Draws a token for each row of logits, by that row's rule, and waits for the results. They are on the host, in the
// columns of kernels::SampleColumn. With a fused kernel, the logits never leave the device.
Tensor sample_tokens(Context& context, const Tensor& logits, std::span<const kernels::SamplingRule> rules,
                     std::span<const kernels::LogitAdjustment> adjustments, std::span<const uint32_t> masks = {});

}  // namespace braid::ops
