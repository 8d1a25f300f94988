// Prints the GFLOP/s of oneDNN's two GEMMs and Braid's own, in the type that it is given, each on the shape and layout
// that suits it best.
#include <algorithm>
#include <array>
#include <chrono>
#include <vector>

#include <fmt/format.h>

#include "backend/kernels/cpu/element_type.h"
#include "backend/kernels/cpu/gemm.h"
#include "base/random.h"

namespace {

using namespace braid;
using kernels::cpu::Gemm;
using kernels::cpu::GemmRoute;

std::vector<char> random_values(int64_t count, DType type) {
  std::vector<char> bytes(count * size_of(type));
  kernels::cpu::with_type(type, [&]<typename T>(T) {
    for (int64_t i = 0; i < count; ++i)
      reinterpret_cast<T*>(bytes.data())[i] =
          hwy::ConvertScalarTo<T>(static_cast<float>(RandomKey(0).uniform(i) - 0.5));
  });
  return bytes;
}

double median_rate(const Gemm& gemm) {
  std::vector<char> workspace(gemm.workspace_bytes());
  std::array<double, 9> rates{};
  for (double& rate : rates) {
    const auto start = std::chrono::steady_clock::now();
    gemm.run(workspace.data());
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    rate = 2e-9 * gemm.a.rows * gemm.a.columns * gemm.b.columns / seconds.count();
  }
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

double best_rate(GemmRoute route, DType type) {
  constexpr std::array<std::array<int64_t, 3>, 4> kShapes{
      {{2048, 2048, 2048}, {1024, 960, 576}, {1024, 3072, 576}, {1024, 576, 1536}}};
  double best = 0;
  for (const auto& [rows, columns, depth] : kShapes) {
    const std::vector<char> a = random_values(rows * depth, type);
    const std::vector<char> b = random_values(depth * columns, type);
    std::vector<float> out(rows * columns);
    for (const kernels::GemmOperand right : {kernels::GemmOperand{b.data(), type, depth, columns, columns, 1},
                                             kernels::GemmOperand{b.data(), type, depth, columns, 1, depth}}) {
      const kernels::GemmOperand left{a.data(), type, rows, depth, depth, 1};
      best = std::max(best, median_rate({left, right, {out.data(), type, rows, columns, columns}, false, route}));
    }
  }
  return best;
}

}  // namespace

int main(int argc, char** argv) {
  const DType type = type_named(argc > 1 ? argv[1] : "fp32");
  fmt::print("{{\"oneDNN matmul\": {:.1f}, \"oneDNN sgemm\": {:.1f}", best_rate(GemmRoute::primitive, type),
             best_rate(GemmRoute::sgemm, type));
  if (kernels::cpu::fastest_gemm_route(type, type) == GemmRoute::own_bf16)
    fmt::print(", \"Braid's own\": {:.1f}", best_rate(GemmRoute::own_bf16, type));
  fmt::print("}}\n");
}
