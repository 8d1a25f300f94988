#include "backend/kernels/cpu/element_type.h"
#include "backend/kernels/cpu/kernels.h"
#include "backend/kernels/cpu/parallel.h"
#include "base/random.h"

namespace braid::kernels::cpu {

void dropout(Rows x, const int64_t* row_keys, uint64_t salt, double rate, Rows out) {
  const auto scale = static_cast<float>(1 / (1 - rate));
  with_type(x.dtype, [&]<typename T>(T) {
    parallel_ranges(x.rows, [&](int, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const RandomKey key(row_keys[row] ^ salt);
        for (int64_t i = 0; i < x.columns; ++i) {
          const auto value = hwy::ConvertScalarTo<float>(x.row<T>(row)[i]);
          out.row<T>(row)[i] = hwy::ConvertScalarTo<T>(value * (key.uniform(i) < rate ? 0 : scale));
        }
      }
    });
  });
}

}  // namespace braid::kernels::cpu
