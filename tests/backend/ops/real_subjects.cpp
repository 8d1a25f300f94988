#include <ATen/Parallel.h>
#include <hwy/targets.h>

#include "backend/device/device.h"
#include "tests/backend/ops/subjects.h"

namespace braid::ops {

// A GPU if one is visible. Else every SIMD target of this CPU, with several thread counts.
std::vector<Subject> subjects() {
  const c10::Device device = open_device("auto");
  const auto kernel_set = [device](DType precision) { return fastest_kernels(device, precision); };
  std::vector<Subject> all;
  if (!device.is_cpu()) {
    for (const Spacing spacing : kSpacings) all.push_back({device.str(), device, spacing, kernel_set});
    return all;
  }
  hwy::SetSupportedTargetsForTest(0);
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    for (const int threads : {1, 3}) {
      all.push_back(
          {hwy::TargetName(target) + (" x " + std::to_string(threads)), device, Spacing::awkward, kernel_set, [=] {
             hwy::SetSupportedTargetsForTest(target);
             at::set_num_threads(threads);
           }});
    }
  }
  return all;
}

}  // namespace braid::ops
