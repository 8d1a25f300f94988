// NCCL. Nothing is sent, and no rank waits for another. Each call is logged as "nccl GROUP RANK CALL BYTES [PEER]", and
// the tests check that the ranks' logs match.

#include <nccl.h>
#include <unistd.h>

#include "tests/null_gpu/card/card.h"

struct ncclComm {
  std::string group;
  int rank;
  int size;
};

namespace null_gpu {
namespace {

int64_t communicator_bytes() {
  return setting("NULL_GPU_NCCL_MIB", 300) * kMib;
}

size_t bytes_of(size_t count, ncclDataType_t type) {
  switch (type) {
    case ncclInt8:
    case ncclUint8:
      return count;
    case ncclFloat16:
    case ncclBfloat16:
      return 2 * count;
    case ncclInt64:
    case ncclUint64:
    case ncclFloat64:
      return 8 * count;
    default:
      return 4 * count;
  }
}

ncclResult_t post(ncclComm_t comm, cudaStream_t stream, const std::string& call, std::span<const Operand> operands) {
  const auto lock = lock_card();
  const std::string line = std::format("nccl {} {} {}", comm->group, comm->rank, call);
  return enqueue(stream, line, operands) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

// A rank's part may lie inside the whole, but only at its own place.
ncclResult_t post_with_parts(ncclComm_t comm, cudaStream_t stream, const char* call, Operand part, const void* whole) {
  const size_t whole_bytes = part.bytes * comm->size;
  const auto offset = static_cast<size_t>(static_cast<const char*>(part.address) - static_cast<const char*>(whole));
  if (offset < whole_bytes && offset != comm->rank * part.bytes) {
    fault(cudaSuccess, std::format("{} is in place, but not at this rank's part", call));
    return ncclInvalidArgument;
  }
  return post(comm, stream, std::format("{} {}", call, whole_bytes), {{part, {whole, whole_bytes}}});
}

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int groups = 0;
  *id = {};
  std::format_to(id->internal, "{}.{}", getpid(), groups++);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* /*config*/) {
  const auto lock = lock_card();
  if (!take_outside_allocator(communicator_bytes())) return ncclUnhandledCudaError;
  *comm = new ncclComm{id.internal, rank, size};
  log_line(std::format("communicator {} {} {}", (*comm)->group, rank, size));
  log_line(std::format("device {}", current_device()));
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const auto lock = lock_card();
  take_outside_allocator(-communicator_bytes());
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return ncclCommDestroy(comm);
}

ncclResult_t ncclCommFinalize(ncclComm_t /*comm*/) {
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* error) {
  *error = ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void* part, void* whole, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return post_with_parts(comm, stream, "all_gather", {part, bytes_of(count, type)}, whole);
}

ncclResult_t ncclReduceScatter(const void* whole, void* part, size_t count, ncclDataType_t type, ncclRedOp_t /*op*/,
                               ncclComm_t comm, cudaStream_t stream) {
  return post_with_parts(comm, stream, "reduce_scatter", {part, bytes_of(count, type)}, whole);
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t /*op*/,
                           ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type);
  return post(comm, stream, std::format("all_reduce {}", bytes), {{{from, bytes}, {to, bytes}}});
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type);
  return post(comm, stream, std::format("send {} {}", bytes, peer), {{{from, bytes}}});
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type);
  return post(comm, stream, std::format("receive {} {}", bytes, peer), {{{to, bytes}}});
}
}

}  // namespace null_gpu
