#pragma once

#include <functional>
#include <map>
#include <memory>

#include "backend/device/context.h"
#include "base/files.h"
#include "base/specs/buffers.h"

namespace braid::checkpoint {

// The elements [begin, end) of a flattened tensor, as they lie in a file.
struct StoredPiece {
  std::shared_ptr<const File> file;
  int64_t byte_offset = 0;
  DType dtype = DType::f32;
  int64_t begin = 0;
  int64_t end = 0;
  int64_t bytes = 0;
  bool is_fp8 = false;
  // Where those bytes are not just the elements in order: gives so many in fp32, counted from the piece's first.
  std::function<Tensor(int64_t first, int64_t count)> decode{};
};

// A tensor on disk: a piece for each expert's matrix or checkpoint file that it comes from, and else one. So loading a
// model and resuming on any layout are the same intersection of ranges.
struct StoredTensor {
  Shape shape;
  std::vector<StoredPiece> pieces;  // in order, with no gaps

  DType dtype() const;  // holds all its values
  const Path& path() const { return pieces[0].file->path(); }

  // Fills a dense tensor, of any type and device, with the elements from `begin` on.
  void read(int64_t begin, const Tensor& into) const;
  // In fp32, on the host.
  Tensor read_rows(int64_t first, int64_t count) const;
  Tensor read_all() const { return read_rows(0, shape[0]); }
};

// Takes a tensor's elements in order, a run at a time, so that it need never be whole.
using TensorSink = std::function<void(const Tensor& next)>;

using StoredTensors = std::map<std::string, StoredTensor>;

bool same_values(const StoredTensor& a, const StoredTensor& b);

}  // namespace braid::checkpoint
