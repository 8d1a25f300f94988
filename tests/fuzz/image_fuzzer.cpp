#include "tests/fuzz/fuzzer.h"
#include "vision/decode.h"

void try_input(std::string_view input) {
  using namespace braid::vision;
  const Size size = checked_size(input);
  if (size.area() > 1'000'000) return;
  require(resized(decode(input), {5, 7}, Filter::lanczos).values.size() == size_t{5} * 7 * kChannels);
}
