#include "kernels/cpu/gemm.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>

#include <oneapi/dnnl/dnnl.hpp>

#include "core/arithmetic.h"
#include "core/error.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/stored_weights.h"

namespace braid::kernels::cpu {
namespace {

constexpr int64_t kFewRows = 4;
constexpr int64_t kLongestDepth = 4096;    // the primitive halves in speed over a whole vocabulary
constexpr int64_t kPanelFloats = 1 << 21;  // widened weights are still in L3 when they are multiplied
constexpr size_t kMostPrimitives = 128;    // row counts change with every micro-batch, and generated code is not small

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::memory::desc layout_of(const Factor& factor) {
  using Type = dnnl::memory::data_type;
  constexpr std::array kTypes{Type::f32, Type::bf16, Type::f16};
  return {
      {factor.rows, factor.columns}, kTypes[static_cast<int>(factor.dtype)], {factor.row_stride, factor.column_stride}};
}

dnnl::memory::desc layout_of(const Matrix& matrix) {
  return layout_of(Factor{nullptr, DType::f32, matrix.rows, matrix.columns, matrix.stride, 1});
}

struct Primitive {
  dnnl::matmul::primitive_desc description;  // empty where this CPU has only a reference form
  std::optional<dnnl::matmul> code;          // generated at first use, which a dry run never reaches
};

Primitive& primitive_for(const Gemm& gemm) {
  thread_local std::map<std::array<int64_t, 11>, Primitive> cache;
  const auto& [a, b, out, accumulate, route] = gemm;
  const std::array<int64_t, 11> key{a.rows,        a.columns,       b.columns,  a.row_stride, a.column_stride,
                                    b.row_stride,  b.column_stride, out.stride, accumulate,   static_cast<int>(b.dtype),
                                    thread_count()};
  if (const auto found = cache.find(key); found != cache.end()) return found->second;
  if (cache.size() == kMostPrimitives) cache.clear();
  // oneDNN's own cache would keep what this one lets go.
  dnnl::set_primitive_cache_capacity(0);

  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  dnnl::post_ops sum;
  sum.append_sum();
  if (accumulate) attributes.set_post_ops(sum);
  dnnl::matmul::primitive_desc description(engine(), layout_of(a), layout_of(b), layout_of(out), attributes, true);
  if (description && std::string_view(description.impl_info_str()).starts_with("ref")) description = {};
  return cache.emplace(key, Primitive{description, std::nullopt}).first->second;
}

void run_primitive(const Gemm& gemm, Primitive& primitive, void* workspace) {
  thread_local dnnl::stream stream(engine());
  const auto memory = [](const dnnl::memory::desc& layout, const void* data) {
    return dnnl::memory(layout, engine(), const_cast<void*>(data));
  };
  const dnnl::matmul::primitive_desc& description = primitive.description;
  if (!primitive.code) primitive.code.emplace(description);
  primitive.code->execute(stream, {{DNNL_ARG_SRC, memory(description.src_desc(), gemm.a.data)},
                                   {DNNL_ARG_WEIGHTS, memory(description.weights_desc(), gemm.b.data)},
                                   {DNNL_ARG_DST, memory(description.dst_desc(), gemm.out.data)},
                                   {DNNL_ARG_SCRATCHPAD, memory(description.scratchpad_desc(), workspace)}});
  stream.wait();
}

void run_sgemm(const Gemm& gemm, void* workspace) {
  const Factor& a = gemm.a;
  const Factor b = gemm.b.dtype == DType::f32 ? gemm.b : widen(gemm.b, static_cast<float*>(workspace));
  const auto order = [](const Factor& factor) { return factor.transposed() ? 'T' : 'N'; };
  const auto leading = [](const Factor& factor) {
    return factor.transposed() ? std::max(factor.column_stride, factor.rows)
                               : std::max(factor.row_stride, factor.columns);
  };
  const dnnl::status status = dnnl::sgemm(
      order(a), order(b), a.rows, b.columns, a.columns, 1, static_cast<const float*>(a.data), leading(a),
      static_cast<const float*>(b.data), leading(b), gemm.accumulate ? 1 : 0, gemm.out.data, gemm.out.stride);
  if (status != dnnl::status::success) throw RunError("oneDNN's sgemm failed with status {}", static_cast<int>(status));
}

bool has_few_rows(const Gemm& gemm) {
  return gemm.a.rows <= kFewRows && !gemm.a.transposed() && gemm.b.row_stride == 1;
}

// The part of the product that a block of b makes.
Gemm part_of(const Gemm& gemm, int64_t depth, int64_t depth_count, int64_t column, int64_t column_count) {
  depth_count = std::min(depth_count, gemm.b.rows - depth);
  column_count = std::min(column_count, gemm.b.columns - column);
  return {gemm.a.block(0, gemm.a.rows, depth, depth_count), gemm.b.block(depth, depth_count, column, column_count),
          Matrix{gemm.out.data + column, gemm.out.rows, column_count, gemm.out.stride}, gemm.accumulate || depth > 0,
          gemm.route};
}

// Cuts 16-bit weights between their stored rows, into panels that are widened one at a time.
template <typename Visit>
void for_each_panel(const Gemm& gemm, const Visit& visit) {
  const Factor& b = gemm.b;
  int64_t depths = b.rows;
  int64_t columns = b.columns;
  if (b.dtype != DType::f32 && b.transposed())
    columns = even_part(columns, std::max<int64_t>(512, kPanelFloats / depths));
  if (b.dtype != DType::f32 && !b.transposed())
    depths = even_part(depths, std::max<int64_t>(512, kPanelFloats / columns));
  for (int64_t depth = 0; depth < b.rows; depth += depths) {
    for (int64_t column = 0; column < b.columns; column += columns) {
      visit(part_of(gemm, depth, depths, column, columns), nullptr);
    }
  }
}

// visit(part, primitive) for each call that the product takes. With a null primitive, the part is sgemm's.
template <typename Visit>
void for_each_call(const Gemm& gemm, const Visit& visit) {
  if (gemm.route == GemmRoute::sgemm) return for_each_panel(gemm, visit);
  const int64_t depths = round_up(even_part(gemm.b.rows, kLongestDepth), 64);
  for (int64_t depth = 0; depth < gemm.b.rows; depth += depths) {
    const Gemm part = part_of(gemm, depth, depths, 0, gemm.b.columns);
    Primitive& primitive = primitive_for(part);
    primitive.description ? visit(part, &primitive) : for_each_panel(part, visit);
  }
}

}  // namespace

GemmRoute fastest_gemm_route() {
  // With AVX2 the primitive does not pack an untransposed right factor, and both backward products run at 60% of
  // sgemm's rate. With AVX-512 it is sgemm that is slow, on AMD by a factor of seven.
  using Isa = dnnl::cpu_isa;
  static const Isa isa = dnnl::get_effective_cpu_isa();
  const bool before_avx512 =
      isa == Isa::sse41 || isa == Isa::avx || isa == Isa::avx2 || isa == Isa::avx2_vnni || isa == Isa::avx2_vnni_2;
  return before_avx512 ? GemmRoute::sgemm : GemmRoute::primitive;
}

int64_t Gemm::workspace_bytes() const {
  int64_t most = 0;
  if (has_few_rows(*this)) return most;
  for_each_call(*this, [&](const Gemm& part, Primitive* primitive) {
    const int64_t widened = part.b.dtype == DType::f32 ? 0 : part.b.rows * part.b.columns * size_of(DType::f32);
    most =
        std::max<int64_t>(most, primitive != nullptr ? primitive->description.scratchpad_desc().get_size() : widened);
  });
  return most;
}

void Gemm::run(void* workspace) const {
  if (has_few_rows(*this)) return multiply_few_rows(a, b.t(), out, accumulate);
  for_each_call(*this, [&](const Gemm& part, Primitive* primitive) {
    primitive != nullptr ? run_primitive(part, *primitive, workspace) : run_sgemm(part, workspace);
  });
}

}  // namespace braid::kernels::cpu
