#pragma once

#include "backend/comm/comm.h"
#include "backend/ops/block_codec.h"

// Collectives that quantise the data on the wire. Shards are whole quantisation blocks. The encoded records pass
// through `staging`, which may have any dtype, and has the same size on every rank.
namespace braid::comm {

// `own` is this rank's shard, in any dtype. The local copy is quantised too, so all ranks end with the same values.
void quantized_all_gather(Comm& comm, const ops::BlockCodec& codec, const Tensor& own, const Tensor& whole,
                          const Tensor& staging);

// Each shard is quantised once, sent straight to its owner, and added there in the buffer's dtype. `residuals` is the
// error feedback: a row for each other rank, with the quantisation error not yet sent to it.
void quantized_reduce_scatter(Comm& comm, const ops::BlockCodec& codec, const Tensor& whole, const Tensor& residuals,
                              const Tensor& staging);

}  // namespace braid::comm
