// Prints the fp32 GFLOP/s of oneDNN's two GEMMs, each on the shape and layout that suits it best.
#include <algorithm>
#include <array>
#include <chrono>
#include <vector>

#include <fmt/format.h>

#include "core/random.h"
#include "kernels/cpu/gemm.h"

namespace {

using namespace braid;
using kernels::cpu::Gemm;
using kernels::cpu::GemmRoute;

std::vector<float> random_values(int64_t count) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(RandomKey(0).uniform(i) - 0.5);
  return values;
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

double best_rate(GemmRoute route) {
  constexpr std::array<std::array<int64_t, 3>, 4> kShapes{
      {{2048, 2048, 2048}, {1024, 960, 576}, {1024, 3072, 576}, {1024, 576, 1536}}};
  double best = 0;
  for (const auto& [rows, columns, depth] : kShapes) {
    const std::vector<float> a = random_values(rows * depth);
    const std::vector<float> b = random_values(depth * columns);
    std::vector<float> out(rows * columns);
    for (const kernels::Factor right : {kernels::Factor{b.data(), DType::f32, depth, columns, columns, 1},
                                        kernels::Factor{b.data(), DType::f32, depth, columns, 1, depth}}) {
      const kernels::Factor left{a.data(), DType::f32, rows, depth, depth, 1};
      best = std::max(best, median_rate({left, right, {out.data(), DType::f32, rows, columns, columns}, false, route}));
    }
  }
  return best;
}

}  // namespace

int main() {
  fmt::print("{{\"oneDNN matmul\": {:.1f}, \"oneDNN sgemm\": {:.1f}}}\n", best_rate(GemmRoute::primitive),
             best_rate(GemmRoute::sgemm));
}
