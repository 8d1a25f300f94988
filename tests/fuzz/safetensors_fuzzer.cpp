#include "checkpoint/safetensors/safetensors_header.h"
#include "tests/fuzz/fuzzer.h"

void try_input(std::string_view input) {
  for (const braid::checkpoint::HeaderEntry& entry :
       braid::checkpoint::read_safetensors_header(InputFile(input).file)) {
    require(entry.offset >= 8 && entry.bytes >= 0 && entry.offset + entry.bytes <= std::ssize(input));
    require(braid::element_count(entry.shape) * (entry.is_fp8 ? 1 : braid::size_of(entry.dtype)) == entry.bytes);
  }
}
