#include "backend/kernels/cpu/gemm.h"

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <utility>

#include <hwy/base.h>
#include <oneapi/dnnl/dnnl.hpp>

#include "backend/kernels/cpu/bf16_gemm.h"
#include "backend/kernels/cpu/narrow_types.h"
#include "backend/kernels/cpu/parallel.h"
#include "base/arithmetic.h"
#include "base/error.h"

namespace braid::kernels::cpu {
namespace {

constexpr int64_t kMaxDepth = 4096;        // the primitive is half as fast at a whole vocabulary's depth
constexpr int64_t kPanelFloats = 1 << 21;  // an upcast panel is still in L3 when it is multiplied
// In fp32, the primitive loses up to 40% on a wider result, and up to 25% on a row count that it cannot block evenly.
constexpr int64_t kMaxFp32Columns = 1024;
constexpr int64_t kFp32RowBlock = 256;

const dnnl::engine& engine() {
  static const dnnl::engine cpu(dnnl::engine::kind::cpu, 0);
  return cpu;
}

dnnl::memory::desc layout_of(const GemmOperand& factor) {
  using Type = dnnl::memory::data_type;
  constexpr std::array kTypes{Type::f32, Type::bf16, Type::f16};
  return {
      {factor.rows, factor.columns}, kTypes[static_cast<int>(factor.dtype)], {factor.row_stride, factor.column_stride}};
}

struct Primitive {
  dnnl::matmul::primitive_desc description;  // empty if this CPU has only the slow reference implementation
  std::optional<dnnl::matmul> code;          // generated at first use, which a dry run never reaches
};

Primitive& primitive_for(const Gemm& gemm) {
  using Key = std::array<int64_t, 11>;
  thread_local std::map<Key, Primitive> cache;
  const auto& [a, b, out, accumulate, route, addends] = gemm;
  const int types = static_cast<int>(a.dtype) * 9 + static_cast<int>(b.dtype) * 3 + static_cast<int>(out.dtype);
  const Key key{a.rows,          a.columns,  b.columns,  a.row_stride, a.column_stride, b.row_stride,
                b.column_stride, out.stride, accumulate, types,        thread_count()};
  if (const auto found = cache.find(key); found != cache.end()) return found->second;
  if (cache.size() == kMostPrimitives) cache.clear();
  // oneDNN's own cache would keep the primitives that this one evicts.
  dnnl::set_primitive_cache_capacity(0);

  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  dnnl::post_ops sum;
  sum.append_sum();
  if (accumulate) attributes.set_post_ops(sum);
  dnnl::matmul::primitive_desc description(engine(), layout_of(a), layout_of(b), layout_of(GemmOperand::of(out)),
                                           attributes, true);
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

void run_sgemm(const Gemm& gemm) {
  const GemmOperand& a = gemm.a;
  const GemmOperand& b = gemm.b;
  const auto order = [](const GemmOperand& factor) { return factor.transposed() ? 'T' : 'N'; };
  const auto leading = [](const GemmOperand& factor) {
    return factor.transposed() ? std::max(factor.column_stride, factor.rows)
                               : std::max(factor.row_stride, factor.columns);
  };
  const dnnl::status status = dnnl::sgemm(
      order(a), order(b), a.rows, b.columns, a.columns, 1, static_cast<const float*>(a.data), leading(a),
      static_cast<const float*>(b.data), leading(b), gemm.accumulate ? 1 : 0, gemm.out.row<float>(0), gemm.out.stride);
  if (status != dnnl::status::success) throw RunError("oneDNN's sgemm failed with status {}", static_cast<int>(status));
}

// If the product is split along its depth (K), the partial sums must not be rounded to 16 bits.
bool output_suits(const Gemm& gemm) {
  return gemm.out.dtype == DType::f32 || (gemm.out.dtype == gemm.a.dtype && gemm.b.rows <= kMaxDepth);
}

bool suits_primitive(const Gemm& gemm) {
  const DType input = gemm.a.dtype;
  const bool inputs_suit = input == DType::f32 || (input == gemm.b.dtype && multiplies_natively(input));
  return gemm.route == GemmRoute::primitive && inputs_suit && output_suits(gemm);
}

bool are_bf16(DType a, DType b) {
  return a == DType::bf16 && b == DType::bf16;
}

enum class Axis { rows, columns, depth };

int64_t length_of(const Gemm& gemm, Axis axis) {
  if (axis == Axis::rows) return gemm.a.rows;
  return axis == Axis::columns ? gemm.b.columns : gemm.b.rows;
}

// Splits the product along one axis into parts of `size`, and calls visit(part) for each.
template <typename Visit>
void for_each_part(const Gemm& gemm, Axis axis, int64_t size, const Visit& visit) {
  const auto& [a, b, out, accumulate, route, addends] = gemm;
  for (int64_t begin = 0; begin < length_of(gemm, axis); begin += size) {
    const int64_t count = std::min(size, length_of(gemm, axis) - begin);
    Gemm part = gemm;
    if (axis == Axis::rows) {
      part.a = a.block(begin, count, 0, a.columns);
      part.out = out.block(begin, count, 0, out.columns);
    } else if (axis == Axis::columns) {
      part.b = b.block(0, b.rows, begin, count);
      part.out = out.block(0, out.rows, begin, count);
    } else {
      part.a = a.block(0, a.rows, begin, count);
      part.b = b.block(begin, count, 0, b.columns);
      part.accumulate = accumulate || begin > 0;
    }
    visit(part);
  }
}

// Splits the matrix that spans the two given axes into panels, along the longer axis.
template <typename Visit>
void for_each_panel(const Gemm& gemm, Axis cut, Axis kept, const Visit& visit) {
  if (length_of(gemm, cut) < length_of(gemm, kept)) std::swap(cut, kept);
  const int64_t max_length = std::max<int64_t>(512, kPanelFloats / length_of(gemm, kept));
  for_each_part(gemm, cut, balanced_chunk_size(length_of(gemm, cut), max_length), visit);
}

// Returns the axis and the part size into which the product should be split, if it is too large for one primitive.
std::optional<std::pair<Axis, int64_t>> cut_for_primitive(const Gemm& gemm) {
  const int64_t rows = gemm.a.rows;
  const int64_t depth = gemm.b.rows;
  if (depth > kMaxDepth) return {{Axis::depth, round_up(balanced_chunk_size(depth, kMaxDepth), 64)}};
  // A thin product, such as an adapter's, is bound by memory, and gains nothing.
  const bool is_thin = std::min({rows, depth, gemm.b.columns}) < kFp32RowBlock / 2;
  if (gemm.a.dtype != DType::f32 || is_thin) return std::nullopt;
  if (gemm.b.columns > kMaxFp32Columns)
    return {{Axis::columns, round_up(balanced_chunk_size(gemm.b.columns, kMaxFp32Columns), 64)}};
  if (!gemm.a.transposed() && rows > kFp32RowBlock && rows % kFp32RowBlock >= kFp32RowBlock / 4)
    return {{Axis::rows, rows / kFp32RowBlock * kFp32RowBlock}};
  return std::nullopt;
}

// Decomposes a GEMM into calls that this CPU is fast at. If `runs` is false, it only measures the workspace.
struct GemmDriver {
  bool runs;
  char* workspace = nullptr;
  int64_t peak_bytes = 0;
  std::set<std::array<int64_t, 6>>* shapes = nullptr;

  // `used` is how many bytes of the workspace the enclosing calls occupy.
  void multiply(const Gemm& gemm, int64_t used) {
    peak_bytes = std::max(peak_bytes, used);
    if (gemm.route == GemmRoute::own_bf16 && are_bf16(gemm.a.dtype, gemm.b.dtype) && output_suits(gemm))
      return own_bf16(gemm, used);
    if (suits_primitive(gemm) && try_primitive(gemm, used)) return;
    if (gemm.out.dtype != DType::f32) return with_fp32_output(gemm, used);
    if (gemm.a.dtype != DType::f32) return with_fp32_operand(gemm, &Gemm::a, Axis::rows, used);
    if (gemm.b.dtype != DType::f32) return with_fp32_operand(gemm, &Gemm::b, Axis::columns, used);
    if (runs) run_sgemm(gemm);
  }

  void own_bf16(const Gemm& gemm, int64_t used) {
    const int64_t depth = gemm.b.rows;
    // Once the depth is split at all, shallower parts are faster.
    const int64_t part_depth = depth <= kMaxDepth ? depth : round_up(balanced_chunk_size(depth, kMaxDepth / 2), 64);
    for_each_part(gemm, Axis::depth, part_depth, [&](const Gemm& part) {
      peak_bytes = std::max(peak_bytes, used + bf16_gemm_workspace_bytes(part));
      if (runs) bf16_gemm(part, workspace + used);
    });
  }

  bool try_primitive(const Gemm& gemm, int64_t used) {
    if (const auto cut = cut_for_primitive(gemm)) {
      for_each_part(gemm, cut->first, cut->second, [&](const Gemm& part) { multiply(part, used); });
      return true;
    }
    Primitive& primitive = primitive_for(gemm);
    if (!primitive.description) return false;
    peak_bytes = std::max<int64_t>(peak_bytes, used + primitive.description.scratchpad_desc().get_size());
    if (shapes != nullptr) {
      shapes->insert(
          {gemm.a.rows, gemm.a.columns, gemm.b.columns, gemm.a.row_stride, gemm.b.row_stride, gemm.accumulate ? 1 : 0});
    }
    if (runs) run_primitive(gemm, primitive, workspace + used);
    return true;
  }

  void with_fp32_output(const Gemm& gemm, int64_t used) {
    for_each_panel(gemm, Axis::rows, Axis::columns, [&](Gemm part) {
      const Rows target = part.out;
      part.out = {floats_at(used), DType::f32, target.rows, target.columns, target.columns};
      if (runs && part.accumulate) upcast(GemmOperand::of(target), floats_at(used));
      multiply(part, used + fp32_bytes(GemmOperand::of(target)));
      if (runs) downcast_into(floats_at(used), target);
    });
  }

  void with_fp32_operand(const Gemm& gemm, GemmOperand Gemm::* which, Axis outer, int64_t used) {
    for_each_panel(gemm, outer, Axis::depth, [&](Gemm part) {
      GemmOperand& factor = part.*which;
      factor = runs ? upcast(factor, floats_at(used)) : upcast_layout(factor);
      multiply(part, used + fp32_bytes(factor));
    });
  }

  float* floats_at(int64_t offset) const { return runs ? reinterpret_cast<float*>(workspace + offset) : nullptr; }
  static int64_t fp32_bytes(const GemmOperand& factor) {
    return round_up(factor.rows * factor.columns * size_of(DType::f32), 64);
  }
};

}  // namespace

GemmRoute fastest_gemm_route(DType a, DType b) {
  if (are_bf16(a, b) && multiplies_natively(DType::bf16) && has_fast_bf16_dot_product()) return GemmRoute::own_bf16;
  // With AVX2 the primitive does not pack an untransposed right operand, and both backward GEMMs run at 60% of sgemm's
  // speed. With AVX-512 it is sgemm that is slow, on AMD by a factor of seven.
  using Isa = dnnl::cpu_isa;
  static const Isa isa = dnnl::get_effective_cpu_isa();
  const bool before_avx512 =
      isa == Isa::sse41 || isa == Isa::avx || isa == Isa::avx2 || isa == Isa::avx2_vnni || isa == Isa::avx2_vnni_2;
  return before_avx512 ? GemmRoute::sgemm : GemmRoute::primitive;
}

bool multiplies_natively(DType type) {
  // The bit mask of each of oneDNN's x86 ISA levels contains those of the levels that it includes.
  const auto includes = [](dnnl::cpu_isa level) {
    return (static_cast<int>(dnnl::get_effective_cpu_isa()) & static_cast<int>(level)) == static_cast<int>(level);
  };
  if (type == DType::f32) return true;
  return HWY_ARCH_X86 != 0 &&
         includes(type == DType::bf16 ? dnnl::cpu_isa::avx512_core_bf16 : dnnl::cpu_isa::avx512_core_amx_fp16);
}

bool Gemm::supports_its_addends() const {
  return route == GemmRoute::own_bf16 && are_bf16(a.dtype, b.dtype) && b.rows <= kMaxDepth && output_suits(*this) &&
         std::ranges::all_of(addends, [](const GemmAddend& addend) {
           return are_bf16(addend.a.dtype, addend.b.dtype) && suits_bf16_gemm(addend);
         });
}

int64_t Gemm::workspace_bytes(std::set<std::array<int64_t, 6>>* shapes) const {
  GemmDriver driver{.runs = false, .shapes = shapes};
  driver.multiply(*this, 0);
  return driver.peak_bytes;
}

void Gemm::run(void* workspace) const {
  GemmDriver{.runs = true, .workspace = static_cast<char*>(workspace)}.multiply(*this, 0);
}

}  // namespace braid::kernels::cpu
