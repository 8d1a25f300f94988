// Device memory is address space that the host cannot touch. Uploads go nowhere, and downloads are zeros.

#include <array>
#include <bit>
#include <csignal>
#include <cstring>
#include <map>
#include <random>
#include <utility>
#include <vector>

#include <cuda.h>
#include <execinfo.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/null_gpu/card/card.h"

namespace null_gpu {
namespace {

constexpr int64_t kContextBytes = 520 * kMib;
constexpr size_t kPageBytes = 2 * kMib;
constexpr size_t kLargestKeptUpload = 64 << 10;

// Sizes by their first address. No two ranges overlap.
struct Ranges : std::map<const char*, size_t> {
  bool cover(Operand operand) const {
    const auto* next = static_cast<const char*>(operand.address);
    const char* last = next + operand.bytes;
    auto range = upper_bound(next);
    if (range == begin()) return false;
    for (--range; range != end() && range->first <= next && next < range->first + range->second; ++range) {
      next = range->first + range->second;
      if (next >= last) return true;
    }
    return false;
  }
};

struct Memory {
  Ranges reserved;  // the device's address space, whether or not memory stands behind it
  Ranges mapped;
  Ranges pinned;
  std::map<const char*, std::vector<std::byte>> uploads;
  int64_t used_bytes = kContextBytes;
};

void report_host_access(int /*signal*/, siginfo_t* access, void* /*context*/) {
  if (!the<Memory>().reserved.cover({access->si_addr, 1})) return;
  fault(cudaErrorUnknown, "the host touched device memory");
  std::array<void*, 32> frames{};
  backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), STDERR_FILENO);
}

char* reserve_addresses(size_t bytes) {
  // The handler runs once. The access then faults again, and ends the process as usual.
  struct sigaction action{};
  action.sa_sigaction = report_host_access;
  action.sa_flags = SA_SIGINFO | SA_RESETHAND;
  sigaction(SIGSEGV, &action, nullptr);
  auto* address =
      static_cast<char*>(mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (address == MAP_FAILED) return nullptr;
  the<Memory>().reserved[address] = bytes;
  log_line(std::format("reserve {}", bytes));
  return address;
}

void free_addresses(const char* address) {
  munmap(const_cast<char*>(address), the<Memory>().reserved.extract(address).mapped());
}

const char* as_pointer(CUdeviceptr address) {
  return std::bit_cast<const char*>(address);
}

// If every completion were the same, GRPO would have nothing to train on. So a sampled token is one of two: in the
// tests' byte tokenizer, a letter or an id with no text.
struct Samples {
  int64_t rows = 0;
  std::minstd_rand draw;
};

void download(void* to, size_t bytes) {
  std::memset(to, 0, bytes);
  Samples& samples = the<Samples>();
  for (size_t rows = std::exchange(samples.rows, 0), row = 0; row < rows; ++row)
    static_cast<float*>(to)[row * (bytes / sizeof(float) / rows)] = samples.draw() % 2 == 0 ? 65 : 300;
  // With no rows, the loops over experts would launch nothing.
  static const int64_t experts = setting("NULL_GPU_EXPERTS");
  if (bytes != experts * sizeof(int32_t)) return;
  for (int32_t end = 0; int32_t& value : std::span(static_cast<int32_t*>(to), experts))
    value = end += static_cast<int32_t>(setting("NULL_GPU_EXPERT_ROWS"));
}

void keep_upload(const char* to, const void* from, size_t bytes) {
  auto& uploads = the<Memory>().uploads;
  uploads.erase(uploads.lower_bound(to), uploads.lower_bound(to + bytes));
  const auto* first = static_cast<const std::byte*>(from);
  if (bytes <= kLargestKeptUpload) uploads[to].assign(first, first + bytes);
}

cudaError_t copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  if (bytes == 0) return cudaSuccess;
  const Memory& memory = the<Memory>();
  const bool to_device = memory.reserved.cover({to, 1});
  const bool from_device = memory.reserved.cover({from, 1});
  if (kind != cudaMemcpyDefault && kind != (from_device ? 2 : 0) + (to_device ? 1 : 0))
    return fault(cudaErrorInvalidValue, "a copy's direction does not match its addresses");
  if (to_device && from_device)
    return enqueue(stream, std::format("launch copy of {} bytes", bytes), {{{to, bytes}, {from, bytes}}});
  if (!to_device && !from_device) return fault(cudaErrorInvalidValue, "a copy has no end on the device");

  const Operand on_device{to_device ? to : from, bytes};
  const std::string line = std::format("{} {}", to_device ? "upload" : "download", bytes);
  if (const cudaError_t error = enqueue(stream, line, {&on_device, 1})) return error;
  if (to_device) {
    keep_upload(static_cast<const char*>(to), from, bytes);
  } else {
    download(to, bytes);
  }
  return memory.pinned.cover({to_device ? from : to, bytes}) ? cudaSuccess : wait_for(stream, "a pageable copy");
}

}  // namespace

void expect_samples(int64_t rows) {
  the<Samples>().rows = rows;
}

bool is_on_device(Operand operand) {
  return the<Memory>().mapped.cover(operand);
}

bool take_outside_allocator(int64_t bytes) {
  size_t free = 0;
  size_t total = 0;
  cudaMemGetInfo(&free, &total);
  if (bytes > static_cast<int64_t>(free)) return false;
  the<Memory>().used_bytes += bytes;
  return true;
}

std::span<const std::byte> uploaded_at(const void* address) {
  const auto& uploads = the<Memory>().uploads;
  const auto after = uploads.upper_bound(static_cast<const char*>(address));
  if (after == uploads.begin()) return {};
  const auto& [first, bytes] = *std::prev(after);
  return std::span(bytes).subspan(std::min<size_t>(static_cast<const char*>(address) - first, bytes.size()));
}

extern "C" {

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const auto lock = lock_card();
  cudaDeviceProp card{};
  cudaGetDeviceProperties(&card, 0);
  *total = card.totalGlobalMem;
  *free = *total - the<Memory>().used_bytes;
  return context_status();
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  const auto lock = lock_card();
  if (const cudaError_t error = refuse_during_capture("cudaMalloc")) return error;
  if (!take_outside_allocator(static_cast<int64_t>(bytes))) return fail(cudaErrorMemoryAllocation);
  *address = reserve_addresses(bytes);
  the<Memory>().mapped[static_cast<char*>(*address)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFree(void* address) {
  const auto lock = lock_card();
  if (address == nullptr) return cudaSuccess;
  const auto range = the<Memory>().mapped.extract(static_cast<char*>(address));
  if (!range) return fault(cudaErrorInvalidValue, "cudaFree was given what cudaMalloc did not return");
  the<Memory>().used_bytes -= static_cast<int64_t>(range.mapped());
  free_addresses(range.key());
  return cudaDeviceSynchronize();
}

cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned /*flags*/) {
  const auto lock = lock_card();
  if (the<Memory>().pinned.cover({address, 1})) return fault(cudaErrorInvalidValue, "memory was pinned twice");
  the<Memory>().pinned[static_cast<char*>(address)] = bytes;
  return refuse_during_capture("cudaHostRegister");
}

cudaError_t cudaHostUnregister(void* address) {
  const auto lock = lock_card();
  if (the<Memory>().pinned.erase(static_cast<char*>(address)) == 1) return cudaSuccess;
  return fault(cudaErrorHostMemoryNotRegistered, "memory was unpinned that was not pinned");
}

cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned flags) {
  *address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return *address == MAP_FAILED ? fail(cudaErrorMemoryAllocation) : cudaHostRegister(*address, bytes, flags);
}

cudaError_t cudaFreeHost(void* address) {
  const auto lock = lock_card();
  munmap(address, the<Memory>().pinned.at(static_cast<char*>(address)));
  return cudaHostUnregister(address);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const auto lock = lock_card();
  *attributes = {.device = current_device()};
  if (is_on_device({address, 1})) attributes->type = cudaMemoryTypeDevice;
  if (the<Memory>().pinned.cover({address, 1})) attributes->type = cudaMemoryTypeHost;
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  const auto lock = lock_card();
  return copy(to, from, bytes, kind, stream);
}

cudaError_t cudaMemsetAsync(void* address, int /*value*/, size_t bytes, cudaStream_t stream) {
  const auto lock = lock_card();
  return enqueue(stream, std::format("launch memset of {} bytes", bytes), {{{address, bytes}}});
}

// Expandable segments reserve addresses, and map pieces of memory there as they grow. A piece's handle is its size.

CUresult cuMemGetAllocationGranularity(size_t* bytes, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  *bytes = kPageBytes;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/, CUdeviceptr /*wanted*/,
                             unsigned long long /*flags*/) {
  const auto lock = lock_card();
  *address = std::bit_cast<CUdeviceptr>(reserve_addresses(bytes));
  return *address == 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t /*bytes*/) {
  const auto lock = lock_card();
  free_addresses(as_pointer(address));
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* /*properties*/,
                     unsigned long long /*flags*/) {
  const auto lock = lock_card();
  *handle = bytes;
  return take_outside_allocator(static_cast<int64_t>(bytes)) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  const auto lock = lock_card();
  the<Memory>().used_bytes -= static_cast<int64_t>(handle);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t /*offset*/, CUmemGenericAllocationHandle /*handle*/,
                  unsigned long long /*flags*/) {
  const auto lock = lock_card();
  the<Memory>().mapped[as_pointer(address)] = bytes;
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  const auto lock = lock_card();
  Ranges& mapped = the<Memory>().mapped;
  mapped.erase(mapped.lower_bound(as_pointer(address)), mapped.lower_bound(as_pointer(address + bytes)));
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr /*address*/, size_t /*bytes*/, const CUmemAccessDesc* /*access*/,
                        size_t /*count*/) {
  return CUDA_SUCCESS;
}
}

}  // namespace null_gpu
