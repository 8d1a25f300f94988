#include "backend/comm/quantized.h"

namespace braid::comm {
namespace {

// A chunk of a shard, small enough that the staging buffer holds both its outgoing and its incoming records.
struct QuantizedChunk {
  int64_t begin;
  int64_t count;
  Tensor outgoing;
  Tensor incoming;

  Tensor of(const Tensor& part) const { return part.narrow(0, begin, count); }
};

std::vector<QuantizedChunk> quantized_chunks(const ops::BlockCodec& codec, int64_t part_size, const Tensor& staging) {
  const Tensor bytes = staging.view(at::kByte);
  const int64_t max_values = codec.values_in(bytes.numel() / 2);
  std::vector<QuantizedChunk> chunks;
  for (int64_t begin = 0; begin < part_size; begin += max_values) {
    const int64_t count = std::min(max_values, part_size - begin);
    const int64_t size = codec.bytes(count);
    chunks.push_back({begin, count, bytes.narrow(0, 0, size), bytes.narrow(0, size, size)});
  }
  return chunks;
}

}  // namespace

void quantized_all_gather(Comm& comm, const ops::BlockCodec& codec, const Tensor& own, const Tensor& whole,
                          const Tensor& staging) {
  const std::vector<Tensor> parts = whole.tensor_split(comm.size());
  for (const QuantizedChunk& chunk : quantized_chunks(codec, own.numel(), staging)) {
    codec.encode(chunk.of(own), chunk.outgoing);
    codec.decode(chunk.outgoing, {chunk.of(parts[comm.rank()])});
    for (int distance = 1; distance < comm.size(); ++distance) {
      comm.exchange({{comm.ahead(distance), chunk.outgoing}}, {{comm.behind(distance), chunk.incoming}});
      codec.decode(chunk.incoming, {chunk.of(parts[comm.behind(distance)])});
    }
  }
}

void quantized_reduce_scatter(Comm& comm, const ops::BlockCodec& codec, const Tensor& whole, const Tensor& residuals,
                              const Tensor& staging) {
  const std::vector<Tensor> parts = whole.tensor_split(comm.size());
  for (const QuantizedChunk& chunk : quantized_chunks(codec, parts[0].numel(), staging)) {
    const Tensor chunk_residuals =
        residuals.narrow(1, ops::BlockCodec::residual_bytes(chunk.begin), ops::BlockCodec::residual_bytes(chunk.count));
    for (int distance = 1; distance < comm.size(); ++distance) {
      codec.encode(chunk.of(parts[comm.ahead(distance)]), chunk.outgoing, chunk_residuals[distance - 1]);
      comm.exchange({{comm.ahead(distance), chunk.outgoing}}, {{comm.behind(distance), chunk.incoming}});
      codec.decode(chunk.incoming, {chunk.of(parts[comm.rank()]), true});
    }
  }
}

}  // namespace braid::comm
