#include "backend/comm/quantized.h"

namespace braid::comm {
namespace {

// As much of each part as staging can hold twice over: on its way out, and on its way in.
struct QuantizedPiece {
  int64_t begin;
  int64_t count;
  Tensor outgoing;
  Tensor incoming;

  Tensor of(const Tensor& part) const { return part.narrow(0, begin, count); }
};

std::vector<QuantizedPiece> quantized_pieces(const ops::BlockCodec& codec, int64_t part_size, const Tensor& staging) {
  const Tensor bytes = staging.view(at::kByte);
  const int64_t most = codec.values_in(bytes.numel() / 2);
  std::vector<QuantizedPiece> pieces;
  for (int64_t begin = 0; begin < part_size; begin += most) {
    const int64_t count = std::min(most, part_size - begin);
    const int64_t size = codec.bytes(count);
    pieces.push_back({begin, count, bytes.narrow(0, 0, size), bytes.narrow(0, size, size)});
  }
  return pieces;
}

}  // namespace

void quantized_all_gather(Comm& comm, const ops::BlockCodec& codec, const Tensor& own, const Tensor& whole,
                          const Tensor& staging) {
  const std::vector<Tensor> parts = whole.tensor_split(comm.size());
  for (const QuantizedPiece& piece : quantized_pieces(codec, own.numel(), staging)) {
    codec.encode(piece.of(own), piece.outgoing);
    codec.decode(piece.outgoing, {piece.of(parts[comm.rank()])});
    for (int distance = 1; distance < comm.size(); ++distance) {
      comm.exchange({{comm.ahead(distance), piece.outgoing}}, {{comm.behind(distance), piece.incoming}});
      codec.decode(piece.incoming, {piece.of(parts[comm.behind(distance)])});
    }
  }
}

void quantized_reduce_scatter(Comm& comm, const ops::BlockCodec& codec, const Tensor& whole, const Tensor& residuals,
                              const Tensor& staging) {
  const std::vector<Tensor> parts = whole.tensor_split(comm.size());
  for (const QuantizedPiece& piece : quantized_pieces(codec, parts[0].numel(), staging)) {
    const Tensor owed =
        residuals.narrow(1, ops::BlockCodec::residual_bytes(piece.begin), ops::BlockCodec::residual_bytes(piece.count));
    for (int distance = 1; distance < comm.size(); ++distance) {
      codec.encode(piece.of(parts[comm.ahead(distance)]), piece.outgoing, owed[distance - 1]);
      comm.exchange({{comm.ahead(distance), piece.outgoing}}, {{comm.behind(distance), piece.incoming}});
      codec.decode(piece.incoming, {piece.of(parts[comm.rank()]), true});
    }
  }
}

}  // namespace braid::comm
