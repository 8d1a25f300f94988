// cuDNN's back end, under its real C++ frontend. The frontend checks each attention graph, expands it and sizes its
// workspace. Here every graph has one engine, which needs no workspace of its own.

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <utility>
#include <vector>

#include <cudnn.h>

#include "tests/null_gpu/card/card.h"

namespace null_gpu {
namespace {

struct Tensor {
  cudnnDataType_t type;
  std::vector<int64_t> sizes;
};

// The tensors that are in memory, by their ids.
using Tensors = std::map<int64_t, Tensor>;

struct Descriptor {
  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, std::vector<int64_t>> attributes{};
  Tensors tensors{};  // of a plan
};

struct Handle {
  cudaStream_t stream = nullptr;
};

// The frontend describes a graph's tensors, and then asks for its plan.
thread_local Tensors described;

Descriptor& descriptor_of(cudnnBackendDescriptor_t descriptor) {
  return *static_cast<Descriptor*>(descriptor);
}

// Forward has q, k, v and the output in 16 bits, and backward has their gradients too.
bool is_backward(const Tensors& tensors) {
  return std::ranges::count_if(tensors, [](const auto& entry) {
           return entry.second.type == CUDNN_DATA_BFLOAT16 || entry.second.type == CUDNN_DATA_HALF;
         }) > 4;
}

bool is_refused(const Tensors& tensors) {
  const int64_t length = setting(is_backward(tensors) ? "NULL_GPU_REFUSED_BACKWARD" : "NULL_GPU_REFUSED_FORWARD");
  const auto is_too_long = [&](const auto& entry) { return entry.second.sizes.at(2) >= length; };
  return length > 0 && std::ranges::any_of(tensors, is_too_long);
}

// cuDNN supports sequences of length 0 only from 9.25 on. The lengths are a graph's only tensors in int32.
bool has_empty_sequence(const Tensor& tensor, const void* address) {
  if (tensor.type != CUDNN_DATA_INT32) return false;
  const std::span<const std::byte> bytes = uploaded_at(address);
  std::vector<int32_t> lengths(tensor.sizes[0]);
  std::memcpy(lengths.data(), bytes.data(), std::min(bytes.size(), lengths.size() * sizeof(int32_t)));
  return std::ranges::min(lengths) <= 0;
}

cudnnStatus_t misuse(std::string_view what) {
  fault(cudaSuccess, what);
  return CUDNN_STATUS_BAD_PARAM;
}

}  // namespace

extern "C" {

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = reinterpret_cast<cudnnHandle_t>(new Handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  reinterpret_cast<Handle*>(handle)->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  *stream = reinterpret_cast<Handle*>(handle)->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Descriptor{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete static_cast<Descriptor*>(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  std::vector<int64_t>& kept = descriptor_of(descriptor).attributes[name];
  if (type == CUDNN_TYPE_DATA_TYPE) kept = {*static_cast<const cudnnDataType_t*>(values)};
  if (type == CUDNN_TYPE_BOOLEAN) kept = {*static_cast<const bool*>(values) ? 1 : 0};
  if (type != CUDNN_TYPE_INT64 && type != CUDNN_TYPE_VOID_PTR) return CUDNN_STATUS_SUCCESS;
  kept.resize(count);
  std::memcpy(kept.data(), values, count * sizeof(int64_t));
  return CUDNN_STATUS_SUCCESS;
}

// Lists are empty and numbers are 0, but for the one engine.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t /*descriptor*/, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t wanted, int64_t* count, void* values) {
  const bool is_single = name == CUDNN_ATTR_ENGINEHEUR_RESULTS || name == CUDNN_ATTR_ENGINECFG_ENGINE;
  if (count != nullptr) *count = is_single || type == CUDNN_TYPE_INT64 ? 1 : 0;
  if (type == CUDNN_TYPE_INT32 && wanted > 0) *static_cast<int32_t*>(values) = 0;
  if (type == CUDNN_TYPE_INT64 && wanted > 0) *static_cast<int64_t*>(values) = 0;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  Descriptor& descriptor = descriptor_of(handle);
  auto& attributes = descriptor.attributes;
  const auto is_set = [&](cudnnBackendAttributeName_t flag) { return attributes[flag] == std::vector<int64_t>{1}; };
  if (descriptor.type == CUDNN_BACKEND_TENSOR_DESCRIPTOR && !is_set(CUDNN_ATTR_TENSOR_IS_VIRTUAL) &&
      !is_set(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
    described[attributes[CUDNN_ATTR_TENSOR_UNIQUE_ID][0]] = {
        static_cast<cudnnDataType_t>(attributes[CUDNN_ATTR_TENSOR_DATA_TYPE][0]),
        attributes[CUDNN_ATTR_TENSOR_DIMENSIONS]};
  }
  if (descriptor.type != CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) return CUDNN_STATUS_SUCCESS;
  descriptor.tensors = std::exchange(described, {});
  log_line(std::format("compile cudnn {}", is_backward(descriptor.tensors) ? "backward" : "forward"));
  return is_refused(descriptor.tensors) ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  const auto lock = lock_card();
  const Tensors& tensors = descriptor_of(plan).tensors;
  const std::vector<int64_t>& ids = descriptor_of(pack).attributes[CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS];
  const std::vector<int64_t>& addresses = descriptor_of(pack).attributes[CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS];
  std::vector<Operand> operands;
  for (const auto& [id, tensor] : tensors) {
    const auto place = std::ranges::find(ids, id);
    if (place == ids.end()) return misuse(std::format("cuDNN was not given tensor {}", id));
    const int64_t address = addresses[place - ids.begin()];
    if (address % 16 != 0) return misuse(std::format("cuDNN's tensor {} does not start on 16 bytes", id));
    operands.push_back({std::bit_cast<const void*>(address), 1});
    if (has_empty_sequence(tensor, operands.back().address)) return misuse("cuDNN was given a sequence of length 0");
  }
  const std::string line = std::format("launch cudnn {}", is_backward(tensors) ? "backward" : "forward");
  const cudaError_t error = enqueue(reinterpret_cast<Handle*>(handle)->stream, line, operands);
  return error == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}
}

}  // namespace null_gpu
