// Batch tiling. A TiledRun is a sequence of consecutive instructions that a backend may run on one
// *batch tile* at a time: a few rows of the batch.
//
// In an MLP, row i of every activation and of every gradient depends only on row i of the batch.
// Only the loss and the weights' gradients mix rows, and both are sums over the rows:
//
//   h  = tanh(x w)      row by row          for each batch tile:
//   dh = ...            row by row              compute h and dh for the tile's rows
//   dw = x' dh          a sum over rows         dw += x' dh
//
// So a tile can go forward and backward through all the layers while it stays in the cache, and h
// and dh are never stored in full. `compile` finds such runs (compile/batch_tiling.cpp).
#pragma once

#include <functional>
#include <vector>

#include "encoding.hpp"

namespace wick {

struct TiledRun {
  // Values in `row_dims` for an operand that has no batch dimension.
  static constexpr int kShared = -1;  // an input that every tile reads whole, or a scalar
  static constexpr int kSummed = -2;  // a contiguous float32 or float64 output, summed over tiles

  size_t first = 0;  // the index of the run's first instruction in the plan
  int64_t rows = 0;

  // The batch dimension of each operand of each instruction, with outputs before inputs.
  std::vector<std::vector<int>> row_dims{};

  // Storages that are used only inside the run. The plan gives them no memory, since the backend
  // needs only one tile of each. Their rows are consecutive, `bytes() / rows` bytes apart.
  std::vector<Storage*> local{};

  size_t end() const { return first + row_dims.size(); }
};

// Lets a backend choose which tasks a run includes. The filter is called on each candidate task in
// order, with the task's `row_dims`. A task that it accepts always joins the run, so the filter can
// keep track of a budget.
using RunFilter = std::function<bool(const encoding::Task& task, std::span<const int> row_dims)>;

}  // namespace wick
