// Gather, scatter, and the check that reports a bad index.
//
// Gather and scatter loop over the index as an elementwise op would, with one difference. The loop
// does not advance along the indexed tensor's last dimension, since the index gives that position.
// The obvious loop looks up an index for every element. But when whole rows are selected, as by an
// embedding, the index is constant in the innermost loop, which becomes a plain copy or sum.
#include "kernels.hpp"
#include "loops/loops_2d.hpp"
#include "loops/packets.hpp"

namespace wick::cpu {

namespace {

// The layout of the first element of each row. It broadcasts along the last dimension.
Layout row_starts(Layout layout) {
  layout.shape[layout.rank() - 1] = 1;
  return layout;
}

template <class T>
void gather_row(Block to, Block from, Block index, int64_t columns, int64_t length, int64_t jump) {
  T* y = reinterpret_cast<T*>(to.data);
  const T* x = reinterpret_cast<const T*>(from.data);
  const auto is_valid = [length](int64_t i) { return is_within(i, length); };
  if (index.stride == 1 && to.stride == 1 && from.stride == 0 && jump == 1) {  // within one row
    const int64_t* places = &index_at(index, 0);
#pragma GCC unroll 4
    for (int64_t j = 0; j < columns; ++j) y[j] = is_valid(places[j]) ? x[places[j]] : T{};
    return;
  }
  for (int64_t j = 0; j < columns; ++j) {
    const int64_t i = index_at(index, j);
    y[j * to.stride] = is_valid(i) ? x[j * from.stride + i * jump] : T{};
  }
}

// One index for each contiguous row, as for a batch or an embedding.
template <class T>
void gather_whole_rows(Block to, Block from, Block index, const Loop2d& part, int64_t length,
                       int64_t jump) {
  T* y = reinterpret_cast<T*>(to.data);
  const T* x = reinterpret_cast<const T*>(from.data);
  const int64_t* place = &index_at(index, 0);
  for (int64_t row = 0; row < part.rows; ++row, y += to.row_stride, x += from.row_stride) {
    const int64_t i = place[row * index.row_stride];
    is_within(i, length) ? copy_row(y, x + i * jump, part.columns)
                         : void(std::fill_n(y, part.columns, T{}));
  }
}

// Computes one target position of a sorted scatter, for `width` neighbouring rows that share an
// index. It assigns the last of source[order[begin]], ..., source[order[end - 1]] to y, or adds
// them all. The Blocks are strips (loops_2d.hpp): a Block's column is one of those rows, and its
// row is a position along the indexed dimension.
template <class T>
void scatter_one(bool adds, const Block& y, const Block& source, const Block& order, int64_t begin,
                 int64_t end, int64_t width, int64_t count) {
  T buffer[kStretch];
  if (!adds || end - begin == 1) {  // a single addition needs no wider type
    const int64_t from = index_at(order, end - 1);
    if (!is_within(from, count)) return;
    const T* values = fetch(buffer, source.at(from, 0), width);
    if (!adds) return store(y, values, width);
    T sums[kStretch];
    const T* old = fetch(sums, y, width);
    for (int64_t j = 0; j < width; ++j) sums[j] = scalar::add(old[j], values[j]);
    return store(y, sums, width);
  }
  Wide<T> wide_sums[kStretch];
  load(wide_sums, y, width);
  for (int64_t i = begin; i < end; ++i) {
    const int64_t from = index_at(order, i);
    if (!is_within(from, count)) continue;
    const T* values = fetch(buffer, source.at(from, 0), width);
    for (int64_t j = 0; j < width; ++j) {
      wide_sums[j] = scalar::add(wide_sums[j], scalar::convert<Wide<T>>(values[j]));
    }
  }
  store(y, wide_sums, width);
}

class Gatherer {
 public:
  explicit Gatherer(const Instruction& instruction)
      : y_(instruction.output()),
        x_(instruction.input(0)),
        index_(instruction.input(1)),
        starts_(row_starts(x_.layout)),
        loop_(y_.shape(), {&y_.layout, &starts_, &index_.layout}, StridedLoop::Order::memory) {}

  void operator()(Context& caller) const {
    with_type_of_size(size_of(y_.dtype), [&]<class T>(T) {
      for_each_loop_2d(caller, loop_, 1, [&](Context&, const Loop2d& part) { gather<T>(part); });
    });
  }

 private:
  template <class T>
  void gather(const Loop2d& part) const {
    const Block to = block_of(y_, loop_, 0, part);
    const Block from = block_of(x_, loop_, 1, part);
    const Block places = block_of(index_, loop_, 2, part);
    const int64_t length = x_.shape().back();
    const int64_t jump = x_.layout.strides.back();
    if (places.stride == 0 && to.stride == 1 && from.stride == 1) {
      return gather_whole_rows<T>(to, from, places, part, length, jump);
    }
    for (int64_t row = 0; row < part.rows; ++row) {
      gather_row<T>(to.at(row, 0), from.at(row, 0), places.at(row, 0), part.columns, length, jump);
    }
  }

  const View& y_;
  const View& x_;
  const View& index_;
  Layout starts_;
  StridedLoop loop_;
};

}  // namespace

void run_gather(Context& context, const Instruction& instruction) {
  Gatherer{instruction}(context);
}

Prepared prepare_gather(const Instruction& instruction) { return Gatherer(instruction); }

void run_scatter(Context& context, const Instruction& instruction) {
  const View& y = instruction.output();
  const View& source = instruction.input(0);
  const View& index = instruction.input(1);
  const View& order = instruction.input(2);
  const Layout rows_of_y = row_starts(y.layout);
  const StridedLoop rows(rows_of_y.shape, {&y.layout, &source.layout, &index.layout, &order.layout},
                         StridedLoop::Order::memory);
  const int64_t count = source.shape().back();
  const bool adds = instruction.scalar(3).integer() != 0;
  // Neighbouring rows are scattered together if they share their index and order.
  const int64_t width = rows.step(2) == 0 && rows.step(3) == 0 ? rows.row_length() : 1;
  const int64_t strips_per_row = rows.row_length() / width;

  // Scatters each run of equal indices that starts within positions begin..end of one strip. A run
  // is never split, so no two threads write the same target.
  const auto scatter_runs = [&]<class T>(T, int64_t strip, int64_t begin, int64_t end) {
    const Loop2d part{strip / strips_per_row, strip % strips_per_row, 1, width};
    const Block to = strip_of(y, rows, 0, part);
    const Block from = strip_of(source, rows, 1, part);
    const Block targets = strip_of(index, rows, 2, part).transposed();
    const Block turns = strip_of(order, rows, 3, part).transposed();
    const auto run_goes_on = [&](int64_t i) {
      return i > 0 && i < count && index_at(targets, i) == index_at(targets, i - 1);
    };
    while (begin < end && run_goes_on(begin)) ++begin;
    while (begin < end) {
      int64_t next = begin + 1;
      while (run_goes_on(next)) ++next;
      const int64_t target = index_at(targets, begin);
      for (int64_t j = 0; j < width && is_within(target, y.shape().back()); j += kStretch) {
        scatter_one<T>(adds, to.at(target, j), from.at(0, j), turns, begin, next,
                       std::min(kStretch, width - j), count);
      }
      begin = next;
    }
  };
  with_compute_type(y.dtype, [&](auto type) {
    parallel_for(context, source.layout.numel() / width, 2 * width + 16,
                 [&](int64_t begin, int64_t end) {
                   for (int64_t strip = begin / count; strip * count < end; ++strip) {
                     scatter_runs(type, strip, std::max<int64_t>(begin - strip * count, 0),
                                  std::min(end - strip * count, count));
                   }
                 });
  });
}

void run_check(Context& context, const Instruction& instruction) {
  const View& x = instruction.input();
  const StridedLoop loop(x.shape(), {&x.layout}, StridedLoop::Order::logical);
  with_real_type(x.dtype, [&]<class T>(T) {
    const T low = scalar_as<T>(instruction.scalar(1));
    const T high = scalar_as<T>(instruction.scalar(2));
    const auto is_bad = [=](T value) { return !((value >= low) & (value <= high)); };
    const int64_t length = loop.row_length();
    const int64_t stretches = ceil_div(length, kStretch);
    // If several threads find a fault, the caller gets the one at the lowest index (parallel.hpp).
    parallel_for(context, loop.rows() * stretches, std::min(length, kStretch),
                 [&](int64_t begin, int64_t end) {
                   T buffer[kStretch];
                   for (int64_t i = begin; i < end; ++i) {
                     const int64_t column = i % stretches * kStretch;
                     const int64_t count = std::min(kStretch, length - column);
                     const T* values = fetch(
                         buffer, block_of(x, loop, 0, {i / stretches, column, 1, count}), count);
                     // A loop with an early exit does not vectorise. So count the bad values
                     // first, and search only if there are any.
                     std::conditional_t<sizeof(T) == 4, int, int64_t> bad = 0;
                     for (int64_t j = 0; j < count; ++j) bad += is_bad(values[j]) ? 1 : 0;
                     if (bad == 0) continue;
                     return context.report({instruction.opcode,
                                            *std::find_if(values, values + count, is_bad),
                                            instruction.scalar(1), instruction.scalar(2)});
                   }
                 });
  });
}

}  // namespace wick::cpu
