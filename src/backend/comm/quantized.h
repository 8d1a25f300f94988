#pragma once

#include "backend/comm/comm.h"
#include "backend/ops/block_codec.h"

// Comm's collectives with a lossy codec on the wire. Parts are whole blocks. Records pass through `staging`, which may
// have any type, and has the same size on every rank.
namespace braid::comm {

// `own` is this rank's part, in any type. It is rounded here too, so every rank ends with the same values.
void quantized_all_gather(Comm& comm, const ops::BlockCodec& codec, const Tensor& own, const Tensor& whole,
                          const Tensor& staging);

// Each part is quantised once, goes straight to its rank, and is added there in the buffer's type. `residuals` has a
// row for each other rank, with what is still owed to it.
void quantized_reduce_scatter(Comm& comm, const ops::BlockCodec& codec, const Tensor& whole, const Tensor& residuals,
                              const Tensor& staging);

}  // namespace braid::comm
