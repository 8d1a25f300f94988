// Prints the bytes a second at which all threads together read a buffer of the given size, in the way that suits this
// machine best.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <string>

#include <fmt/format.h>
#include <sys/mman.h>

#include "backend/kernels/cpu/parallel.h"

namespace {

// No wider than the machine's registers: GCC takes a wider vector through the stack, which is slower than memory.
using Words [[gnu::vector_size(__BIGGEST_ALIGNMENT__)]] = uint64_t;

struct Line {
  Words parts[64 / sizeof(Words)];
};

// Several runs at once keep more reads in flight, and so does asking ahead.
[[gnu::noinline]] uint64_t read_lines(const Line* lines, int64_t count, int64_t runs, int64_t ahead) {
  const int64_t length = count / runs;
  Words all{};
  for (const Line* line = lines; line < lines + length; ++line) {
    for (int64_t run = 0; run < runs; ++run) {
      if (ahead > 0) __builtin_prefetch(line + run * length + ahead, 0, 2);
      for (const Words part : line[run * length].parts) all ^= part;
    }
  }
  uint64_t folded = 0;
  for (size_t word = 0; word < sizeof(Words) / sizeof(uint64_t); ++word) folded ^= all[word];
  return folded;
}

double median_rate(const Line* lines, int64_t count, int64_t runs, int64_t ahead) {
  std::array<double, 9> rates{};
  for (double& rate : rates) {
    const auto start = std::chrono::steady_clock::now();
    braid::kernels::cpu::parallel_ranges(count, [&](int /*part*/, int64_t begin, int64_t end) {
      [[maybe_unused]] const volatile uint64_t used = read_lines(lines + begin, end - begin, runs, ahead);
    });
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    rate = static_cast<double>(count * sizeof(Line)) / seconds.count();
  }
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  const size_t bytes = argc == 2 ? std::strtoull(argv[1], nullptr, 10) : 0;
  void* buffer = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (buffer == MAP_FAILED) {
    std::fputs("usage: read_rate BYTES\n", stderr);
    return 2;
  }
  madvise(buffer, bytes, MADV_HUGEPAGE);
  std::memset(buffer, 1, bytes);
  double best = 0;
  for (const int64_t runs : {1, 2, 4, 8}) {
    for (const int64_t ahead : {0, 16, 64})
      best = std::max(best, median_rate(static_cast<const Line*>(buffer), bytes / sizeof(Line), runs, ahead));
  }
  fmt::print("{:.0f}\n", best);
}
