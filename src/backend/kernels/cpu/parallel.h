#pragma once

#include <cstdint>

#include <omp.h>

// These use OpenMP because LibTorch and oneDNN do: a second thread pool would compete with theirs for the cores.
namespace braid::kernels::cpu {

inline int thread_count() {
  return omp_get_max_threads();
}

// Calls body(part, begin, end) for thread_count() equal parts. The split is fixed, so per-part sums are reproducible.
template <typename Body>
void parallel_ranges(int64_t count, const Body& body) {
  const int parts = thread_count();
#pragma omp parallel for schedule(static) if (count > 1)
  for (int part = 0; part < parts; ++part) body(part, count * part / parts, count * (part + 1) / parts);
}

// Calls body(thread, task) for tasks of uneven cost. Any thread may run any task, so tasks must not share an output.
template <typename Body>
void parallel_tasks(int64_t count, const Body& body) {
#pragma omp parallel for schedule(dynamic)
  for (int64_t task = 0; task < count; ++task) body(omp_get_thread_num(), task);
}

}  // namespace braid::kernels::cpu
