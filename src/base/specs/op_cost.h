#pragma once

#include <cstdint>

namespace braid {

// The compute, memory traffic and communication that one or more ops cost.
struct OpCost {
  int64_t flops = 0;
  int64_t flops_in_8_bits = 0;  // those of them that are in fp8 or int8
  int64_t traffic_bytes = 0;    // to and from the device's memory
  int64_t tensors = 0;          // tensors allocated, as a proxy for kernel launches
  int64_t launches = 0;         // kernel launches that `tensors` does not count
  int64_t sent_bytes = 0;       // sent to other sequence-parallel ranks
  int64_t routed_bytes = 0;     // sent to other ranks' experts

  OpCost since(const OpCost& earlier) const {
    return {.flops = flops - earlier.flops,
            .flops_in_8_bits = flops_in_8_bits - earlier.flops_in_8_bits,
            .traffic_bytes = traffic_bytes - earlier.traffic_bytes,
            .tensors = tensors - earlier.tensors,
            .launches = launches - earlier.launches,
            .sent_bytes = sent_bytes - earlier.sent_bytes,
            .routed_bytes = routed_bytes - earlier.routed_bytes};
  }
};

}  // namespace braid
