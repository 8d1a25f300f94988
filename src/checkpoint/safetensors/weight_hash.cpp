#include "checkpoint/safetensors/weight_hash.h"

#include "backend/comm/messages.h"
#include "base/hash.h"
#include "base/json.h"

namespace braid::checkpoint {

// The tensors' hashes are added up, so the result does not depend on which rank read which.
Json hash_weight_files(const StoredTensors& stored, comm::Comm& everyone) {
  std::map<std::string, uint64_t> sums;
  for (int64_t index = 0; const auto& [name, tensor] : stored) {
    const bool is_own = index % everyone.size() == everyone.rank();
    ++index;
    if (!is_own) continue;
    for (const StoredPiece& piece : tensor.pieces) {
      const std::string own_name = piece.begin == 0 ? name : fmt::format("{} from {}", name, piece.begin);
      sums[piece.file->path().filename()] +=
          Hash().add(own_name).add(*piece.file, piece.byte_offset, piece.bytes).value();
    }
  }
  const auto sums_by_rank = comm::gather(everyone, sums);
  sums.clear();
  for (const Json& of_rank : sums_by_rank) {
    for (const auto& [file, sum] : of_rank.items()) sums[file] += sum.get<uint64_t>();
  }
  Json hashes = Json::object();
  for (const auto& [file, sum] : sums) hashes[file] = fmt::format("{:016x}", sum);
  return comm::broadcast(everyone, hashes);
}

std::string combined_weight_hash(const Json& weight_files) {
  uint64_t sum = 0;
  for (const Json& hash : weight_files) sum += std::stoull(hash.get<std::string>(), nullptr, 16);
  return fmt::format("{:016x}", sum);
}

}  // namespace braid::checkpoint
