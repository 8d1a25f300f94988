#pragma once

#include <cstdint>

namespace braid {

// What some computing asks of a machine.
struct OpCost {
  int64_t flops = 0;
  int64_t traffic_bytes = 0;  // to and from the device's memory
  int64_t tensors = 0;        // made, which stands for kernels launched
  int64_t launches = 0;       // beyond those
  int64_t sent_bytes = 0;     // to other sequence ranks
  int64_t routed_bytes = 0;   // to other ranks' experts

  OpCost since(const OpCost& earlier) const {
    return {flops - earlier.flops,       traffic_bytes - earlier.traffic_bytes, tensors - earlier.tensors,
            launches - earlier.launches, sent_bytes - earlier.sent_bytes,       routed_bytes - earlier.routed_bytes};
  }
};

}  // namespace braid
