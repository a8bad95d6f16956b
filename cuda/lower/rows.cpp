// Lowering for the kernels of kernels/rows.cuh: sort, topk, gather and scatter.
#include <cmath>

#include "launch.hpp"

namespace wick::cuda {
namespace {

// Adds an `Elements` with a thread for each element of `walk`, in memory order. It also adds the
// loop's rank, which is the last template argument of each of these kernels.
void add_elements(KernelCall& call, const Layout& walk, std::initializer_list<const View*> views) {
  constexpr size_t kMostViews = 5;
  const int64_t last = walk.rank() - 1;
  const Layout position = Layout::contiguous({walk.shape[last]});
  std::array<Layout, kMostViews> starts;
  std::array<const Layout*, kMostViews + 2> layouts = {&walk};
  int count = 1;
  for (const View* view : views) {
    Layout& start = starts[count - 1] = view->layout;
    start.shape[last] = 1;  // so that it broadcasts along the row
    layouts[count++] = &start;
  }
  layouts[count++] = &position;

  const StridedLoop loop(walk.shape, std::span(layouts.data(), count), StridedLoop::Order::memory);
  call.add_argument(loop.rank);
  call.add(loop.numel);
  call.add_loop(loop, count);
  for (const View* view : views) call.add(view->layout.strides.back());
  call.blocks = blocks_for(loop.numel);
}

struct Sorted {
  View values;
  View indices;
};

// Only the first `wanted` of each row of `to` are written.
void sort(Sorted to, const View& x, bool is_descending, int64_t wanted, Target& target) {
  const int64_t length = x.shape().back();
  int merges = 0;
  while (int64_t{kSortedRun} << merges < length) ++merges;

  // Passes go back and forth between the outputs and a spare pair, and must end in the outputs.
  Sorted from = to;
  if (merges > 0) {
    from = {target.temporary(x.shape(), x.dtype), target.temporary(x.shape(), DType::int64)};
  }
  if (merges % 2 == 1) std::swap(to, from);

  for (int pass = 0; pass <= merges; ++pass) {
    const View& old_values = pass == 0 ? x : from.values;
    KernelCall call("rows.cuh", "Sort", is_descending, compute_type(x.dtype), x.dtype);
    call.add(to.values.data(), to.indices.data(), old_values.data(), from.indices.data());
    add_elements(call, old_values.layout, {&to.values, &to.indices, &old_values, &from.indices});
    call.add(length, pass == 0 ? 1 : int64_t{kSortedRun} << (pass - 1), wanted);
    target.launch(call);
    std::swap(to, from);
  }
}

}  // namespace

void lower_sort(const Instruction& instruction, Target& target) {
  const View& x = instruction.input();
  sort({instruction.output(0), instruction.output(1)}, x,
       instruction.opcode == Opcode::sort_descending, x.shape().back(), target);
}

void lower_topk(const Instruction& instruction, Target& target) {
  const View& order = instruction.output();
  const View& x = instruction.input();
  const int64_t wanted = std::min(order.shape().back(), x.shape().back());
  const auto head_of = [&](const View& rows) {
    return rows.with(rows.layout.sliced(rows.layout.rank() - 1, 0, wanted));
  };
  const Sorted runs{target.temporary(x.shape(), x.dtype),
                    target.temporary(x.shape(), DType::int64)};
  sort(runs, x, instruction.scalar(1).integer() != 0, wanted, target);
  if (wanted < order.shape().back()) {
    map(Program::identity(), DType::int64, {order}, {Scalar(-1)}, target);
  }
  copy(head_of(order), head_of(runs.indices), target);
}

void lower_gather(const Instruction& instruction, Target& target) {
  const View& y = instruction.output();
  const View& x = instruction.input(0);
  const View& index = instruction.input(1);
  KernelCall call("rows.cuh", "Gather", y.dtype);
  call.add(y.data(), x.data(), index.data());
  add_elements(call, y.layout, {&y, &x, &index});
  call.add(x.shape().back());
  target.launch(call);
}

void lower_scatter(const Instruction& instruction, Target& target) {
  const View& y = instruction.output();
  const View& source = instruction.input(0);
  const View& index = instruction.input(1);
  const View& order = instruction.input(2);
  Layout walk = y.layout;  // the source may be broadcast, so y is the better guide to memory
  walk.shape = source.shape();

  const bool adds = instruction.scalar(3).integer() != 0;
  const int64_t last = walk.rank() - 1;
  const int64_t count = walk.shape[last];
  const int64_t chunk = std::max<int64_t>(kWarp, std::llround(std::sqrt(count)));
  Layout chunks = walk;
  chunks.shape[last] = adds ? count / chunk : 0;

  // Adjacent threads usually have adjacent rows. So for coalescing, the chunk is the outermost
  // dimension of the partial sums.
  View partials = y;
  if (chunks.numel() > 0) {
    partials = target.temporary(chunks.transposed(0, last).shape, wide_type(y.dtype));
    partials.layout = partials.layout.transposed(0, last);
  }
  const auto pass = [&](const Layout& elements, bool only_partials) {
    KernelCall call("rows.cuh", "Scatter", adds, compute_type(y.dtype), y.dtype);
    call.add(y.data(), source.data(), index.data(), order.data(), partials.data());
    add_elements(call, elements, {&y, &source, &index, &order, &partials});
    call.add(y.shape().back(), count, chunk, int64_t{only_partials});
    target.launch(call);
  };
  if (chunks.numel() > 0) pass(chunks, true);
  pass(walk, false);
}

}  // namespace wick::cuda
