#include "core/random.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cpu/parallel.h"

namespace braid::kernels::cpu {

void dropout(Matrix x, const int64_t* row_keys, uint64_t salt, double rate, Matrix out) {
  const auto scale = static_cast<float>(1 / (1 - rate));
  parallel_ranges(x.rows, [&](int, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const RandomKey key(row_keys[row] ^ salt);
      for (int64_t i = 0; i < x.columns; ++i) out.row(row)[i] = x.row(row)[i] * (key.uniform(i) < rate ? 0 : scale);
    }
  });
}

}  // namespace braid::kernels::cpu
