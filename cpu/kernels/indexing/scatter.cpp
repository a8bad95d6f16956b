// A scatter whose index has not been sorted.
//
// The definition in ordinary ops sorts the index, because a GPU's threads would otherwise race to
// write. A CPU thread owns whole rows, so it can simply take the elements in order. A stable sort
// keeps that same order, so the two results are bit-identical.
#include "kernels.hpp"
#include "loops/loops_2d.hpp"

namespace wick::cpu {

namespace {

// A strip of `width` rows (loops_2d.hpp). A row has `length` elements in y, and `count` elements in
// the source and the index.
struct ScatterOperands {
  Block y;
  Block source;
  Block index;
  int64_t width;
  int64_t length;
  int64_t count;
};

template <class T>
void write_strip(Context& /*context*/, ScatterOperands s) {
  T* y = reinterpret_cast<T*>(s.y.data);
  if (s.width == 1) {  // let the inner loop run along the one row
    s = {s.y, s.source.transposed(), s.index.transposed(), s.count, s.length, 1};
    s.y.stride = 0;
  }
  for (int64_t i = 0; i < s.count; ++i) {
    const T* source = reinterpret_cast<const T*>(s.source.data) + i * s.source.row_stride;
    const auto* index = reinterpret_cast<const int64_t*>(s.index.data) + i * s.index.row_stride;
    for (int64_t j = 0; j < s.width; ++j) {
      const int64_t target = index[j * s.index.stride];
      if (!is_within(target, s.length)) continue;
      y[target * s.y.row_stride + j * s.y.stride] = source[j * s.source.stride];
    }
  }
}

// Accumulates in `sums`, a copy of the strip of y in a wider type.
template <class T>
void add_to_strip(Context& context, ScatterOperands s) {
  const Scratch<Wide<T>> memory(context, s.width * s.length);
  Wide<T>* sums = memory.data();
  const auto add = [&](Wide<T>& sum, T term) {
    sum = scalar::add(sum, scalar::convert<Wide<T>>(term));
  };
  if (s.width == 1) {
    load(sums, s.y.transposed(), s.length);
    const Block index = s.index.transposed();
    for_each_stretch<T>(s.source.transposed(), s.count,
                        [&](const T* terms, int64_t size, int64_t start) {
                          for (int64_t i = 0; i < size; ++i) {
                            const int64_t target = index_at(index, start + i);
                            if (is_within(target, s.length)) add(sums[target], terms[i]);
                          }
                        });
    return store(s.y.transposed(), sums, s.length);
  }
  load(sums, s.y, s.width, s.length);
  T buffer[kStretch];
  for (int64_t i = 0; i < s.count; ++i) {
    const T* terms = fetch(buffer, s.source.at(i, 0), s.width);
    const Block index = s.index.at(i, 0);
    for (int64_t j = 0; j < s.width; ++j) {
      const int64_t target = index_at(index, j);
      if (is_within(target, s.length)) add(sums[target * s.width + j], terms[j]);
    }
  }
  store(s.y, sums, s.width, s.length);
}

// Calls body(strip) on strips of rows, or on single rows if those are contiguous.
template <class Body>
void for_each_scattered(Context& context, const Instruction& instruction, const Body& body) {
  const View& y = instruction.output();
  const View& source = instruction.input(0);
  const View& index = instruction.input(1);
  const StridedLoop rows = loop_over_strips({&y.layout, &source.layout, &index.layout});
  const int64_t length = y.shape().back();
  const int64_t count = source.shape().back();
  constexpr int64_t kWidth = 32;  // the sums are accessed at random, and should fit in the cache
  for_each_strip(
      context, rows, lies_in_strips(y, rows) ? kWidth : 1, 4 * count,
      [&](Context& own, const Loop2d& part) {
        body(own, ScatterOperands{strip_of(y, rows, 0, part), strip_of(source, rows, 1, part),
                                  strip_of(index, rows, 2, part), part.columns, length, count});
      });
}

}  // namespace

void run_scatter_unsorted(Context& context, const Instruction& instruction) {
  const DType dtype = instruction.output().dtype;
  if (instruction.scalar(2).integer() != 0) {
    with_compute_type(
        dtype, [&]<class T>(T) { for_each_scattered(context, instruction, add_to_strip<T>); });
  } else {
    with_type_of_size(size_of(dtype), [&]<class T>(T) {
      for_each_scattered(context, instruction, write_strip<T>);
    });
  }
}

}  // namespace wick::cpu
