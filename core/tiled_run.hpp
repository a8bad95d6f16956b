// TiledRun: instructions in a row that a backend may take a tile of the batch at a time.
//
// In an MLP, row i of every activation and of every gradient depends only on row i of the batch.
// Only the loss and the weights' gradients mix rows, and those are sums over them:
//
//   h  = tanh(x w)      by rows          for each tile of rows:
//   dh = ...            by rows              h, dh for just those rows
//   dw = x' dh          a sum                dw += x' dh
//
// So a tile can go forward and backward through all the layers while it is in the cache, and h and
// dh never exist whole. `compile` finds such runs (compile/batch_tiling.cpp).
#pragma once

#include <functional>
#include <vector>

#include "encoding.hpp"

namespace wick {

struct TiledRun {
  // In place of a dimension that counts the rows, an operand may be one of these.
  static constexpr int kShared = -1;  // an input that every tile reads whole, or a scalar
  static constexpr int kSummed = -2;  // a contiguous float32 or float64 output: the tiles' sum

  size_t first = 0;  // among the plan's instructions
  int64_t rows = 0;

  // For each instruction, and each of its outputs and then inputs, the dimension that counts rows.
  std::vector<std::vector<int>> row_dims{};

  // Storages that nothing outside the run uses. The plan gives them no memory: the backend needs
  // only one tile of each. Their rows follow one another, `bytes() / rows` apart.
  std::vector<Storage*> local{};

  size_t end() const { return first + row_dims.size(); }
};

// A backend's say in what one run holds. It is asked in turn about each task that could be next,
// with that task's `row_dims`. The task joins if it says yes, so it can keep count of a budget.
using RunFilter = std::function<bool(const encoding::Task& task, std::span<const int> row_dims)>;

}  // namespace wick
