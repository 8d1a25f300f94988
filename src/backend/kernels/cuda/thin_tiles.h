#pragma once

#include "backend/kernels/table.h"
#include "base/arithmetic.h"

// How a thin product is divided among thread blocks. This needs no CUDA, so that any build can plan its workspace.
namespace braid::kernels::cuda {

constexpr int kThinTile = 64;  // the side of a tile of the result, and the depth of one step

// A result with few tiles, such as a weight's gradient, is also split along its depth, until it has this many blocks.
constexpr int kThinBlocks = 512;
constexpr int64_t kThinCounters = int64_t{kMostThinProducts} * kThinBlocks;

struct ThinTiles {
  ThinTiles() = default;
  ThinTiles(int64_t rows, int64_t depth, int64_t columns)
      : across(static_cast<int>(ceil_div(columns, kThinTile))),
        count(across * static_cast<int>(ceil_div(rows, kThinTile))) {
    const int64_t wanted = std::clamp<int64_t>(depth / (int64_t{4} * kThinTile), 1, ceil_div(kThinBlocks, count));
    split_depth = static_cast<int>(round_up(ceil_div(depth, wanted), kThinTile));
    splits = static_cast<int>(ceil_div(depth, split_depth));
    partial_floats = splits > 1 ? splits * rows * columns : 0;
  }

  int across = 0;
  int count = 0;
  int splits = 0;
  int split_depth = 0;
  int64_t partial_floats = 0;
};

}  // namespace braid::kernels::cuda
