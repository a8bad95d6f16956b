// Tiling the outputs of a convolution or a pooling into *regions*, computed one at a time.
//
// A region is small enough that its working set fits in a fixed workspace, and so in the cache.
// That is why these kernels need no more scratch memory for a large image than for a small one.
#pragma once

#include <numeric>

#include "opcodes/window.hpp"
#include "parallel.hpp"

namespace wick::cpu {

// Takes `count` positions that are `step` apart, starting at pixel `start`. Returns the range of
// those positions that lie inside the image, and not in the padding.
inline Range inside_image(const Axis& axis, int64_t start, int64_t step, int64_t count) {
  const auto positions_before = [&](int64_t pixel) {
    const int64_t distance = std::max<int64_t>(pixel - start, 0);
    return std::min(step == 1 ? distance : ceil_div(distance, step), count);
  };
  const int64_t first = positions_before(0);
  return {first, positions_before(axis.pixels) - first};
}

// The same rows and columns of the output, in each of a range of images.
struct Region {
  Range images;
  Range rows;
  Range columns;

  int64_t size() const { return images.count * rows.count * columns.count; }
};

// The regions of a batch, in order. Those of the same images are consecutive.
struct Regions {
  Dims whole;  // [images, rows, columns] of all the outputs
  Dims each;   // and of one region

  int64_t along(int64_t dim) const { return ceil_div(whole[dim], each[dim]); }
  int64_t per_image() const { return along(1) * along(2); }
  int64_t count() const { return along(0) * per_image(); }
  Region operator[](int64_t index) const {
    return {piece_of(whole[0], each[0], index / per_image()),
            piece_of(whole[1], each[1], index / along(2) % along(1)),
            piece_of(whole[2], each[2], index % along(2))};
  }
};

// Into how many parts to cut each of `tasks` tasks, so that the threads get nearly equal shares.
inline int64_t parts_for_balance(int64_t tasks, int64_t threads) {
  return std::min(threads / std::gcd(threads, tasks), ceil_div(8 * threads, tasks));
}

// A weight's gradient is a sum over all regions. body(workspace, sums, block, regions) writes one
// block of the gradient to `sums`, summed over just the given regions.
//
// Threads take different blocks if there are enough. Otherwise the weight is small, so threads also
// take different regions, and each writes to a private copy of the gradient. The copies are then
// added in a fixed order.
template <class Workspace, class T, class Body>
void sum_over_regions(Context& context, std::span<T> dw, int64_t blocks, int64_t regions,
                      int64_t threads, const Body& body) {
  const int64_t parts = std::min(parts_for_balance(blocks, threads), regions);
  const Scratch<T> copies(context, (parts - 1) * dw.size());
  const auto copy = [&](int64_t part) { return copies.data() + (part - 1) * dw.size(); };
  share_tasks<Workspace>(context, parts * blocks, threads, [&](Workspace& workspace, int64_t task) {
    const int64_t part = task / blocks;
    const int64_t first = regions * part / parts;
    body(workspace, part == 0 ? dw.data() : copy(part), task % blocks,
         Range{first, regions * (part + 1) / parts - first});
  });
  for (int64_t part = 1; part < parts; ++part) {
    std::transform(dw.begin(), dw.end(), copy(part), dw.begin(), std::plus());
  }
}

template <class T>
T* elements_of(const View& view) {
  return reinterpret_cast<T*>(view.data());
}

}  // namespace wick::cpu
