#pragma once

#include "backend/ops/scan.h"

// The scans in plain ATen, one chunk of one sequence at a time.
namespace braid::ops {

// Returns the size of ATen's temporaries. `longest_sequence` is 0 for a forward.
int64_t portable_scan_bytes(const ScanTensors& inputs, int64_t longest_sequence);

void portable_scan(const ScanTensors& inputs, const ScanSettings& settings, const Tensor& cached_states,
                   const Tensor& out);

// The gradients of q and k have a head for each value head.
void portable_scan_backward(const ScanTensors& inputs, const ScanSettings& settings, const Tensor& out_gradient,
                            const ScanTensors& gradients);

}  // namespace braid::ops
