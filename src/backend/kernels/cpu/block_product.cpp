#include "backend/kernels/cpu/block_product.h"

#include <map>
#include <mutex>

#include <omp.h>
#include <oneapi/dnnl/dnnl.hpp>

namespace braid::kernels::cpu {
namespace {

using Code = std::pair<dnnl::matmul::primitive_desc, dnnl::matmul>;

Code generate(const BlockProduct& product) {
  using Type = dnnl::memory::data_type;
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  const bool is_int8 = product.type == BlockProduct::int8_to_int32;
  const auto layout = [](int64_t rows, int64_t columns, Type type, std::array<int64_t, 2> strides) {
    return dnnl::memory::desc({rows, columns}, type, {strides[0], strides[1]});
  };
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  dnnl::post_ops sum;
  sum.append_sum();
  if (product.accumulate) attributes.set_post_ops(sum);
  // oneDNN divides the work among as many threads as OpenMP offers now.
  const int threads = omp_get_max_threads();
  omp_set_num_threads(1);
  const dnnl::matmul::primitive_desc description(
      cpu, layout(product.rows, product.depth, is_int8 ? Type::s8 : Type::bf16, product.a_strides),
      layout(product.depth, product.columns, is_int8 ? Type::s8 : Type::bf16, product.b_strides),
      layout(product.rows, product.columns, is_int8 ? Type::s32 : Type::f32, {product.out_stride, 1}), attributes);
  Code code{description, dnnl::matmul(description)};
  omp_set_num_threads(threads);
  return code;
}

const Code& shared_code(const BlockProduct& product) {
  static std::mutex mutex;
  static std::map<BlockProduct, Code> generated;
  const std::scoped_lock lock(mutex);
  const auto found = generated.find(product);
  return (found != generated.end() ? found : generated.emplace(product, generate(product)).first)->second;
}

// One thread's arguments for a product. They are made once, since making them takes as long as the product does.
struct Call {
  explicit Call(const Code& code) : primitive(code.second), scratch_bytes(code.first.scratchpad_desc().get_size()) {
    const dnnl::matmul::primitive_desc& description = code.first;
    for (size_t i = 0; const dnnl::memory::desc& layout : {description.src_desc(), description.weights_desc(),
                                                           description.dst_desc(), description.scratchpad_desc()}) {
      memories[i] = dnnl::memory(layout, description.get_engine(), nullptr);
      arguments[i].memory = memories[i].get();
      ++i;
    }
  }

  dnnl::matmul primitive;
  size_t scratch_bytes;
  std::array<dnnl::memory, 4> memories;
  std::array<dnnl_exec_arg_t, 4> arguments{{{DNNL_ARG_SRC}, {DNNL_ARG_WEIGHTS}, {DNNL_ARG_DST}, {DNNL_ARG_SCRATCHPAD}}};
};

}  // namespace

bool has_amx() {
  constexpr auto kAmx = static_cast<int>(dnnl::cpu_isa::avx512_core_amx);
  return multiplies_natively(DType::bf16) && (static_cast<int>(dnnl::get_effective_cpu_isa()) & kAmx) == kAmx;
}

void BlockProduct::run(const void* a, const void* b, void* out) const {
  thread_local std::map<BlockProduct, Call> calls;
  thread_local std::vector<char> scratch;
  auto found = calls.find(*this);
  if (found == calls.end()) found = calls.emplace(*this, shared_code(*this)).first;
  const Call& call = found->second;
  thread_local const dnnl::stream stream(call.memories[0].get_engine());
  if (scratch.size() < call.scratch_bytes) scratch.resize(call.scratch_bytes);
  for (size_t i = 0; const void* data : std::array<const void*, 4>{a, b, out, scratch.data()}) {
    call.memories[i].set_data_handle(const_cast<void*>(data));
    ++i;
  }
  dnnl::error::wrap_c_api(
      dnnl_primitive_execute(call.primitive.get(), stream.get(), call.arguments.size(), call.arguments.data()),
      "oneDNN could not multiply a block");
}

}  // namespace braid::kernels::cpu
