// Lowering for the kernels that use thread groups: reductions, scans, softmax and cross-entropy.
#include "launch.hpp"

namespace wick::cuda {
namespace {

constexpr int64_t kPartialBytes = 16;  // the largest Value of any reducer

const char* reducer_for(Opcode opcode) {
  constexpr std::array kReducers = {"Sum", "Mean", "Prod", "Max", "Min", "ArgMax", "ArgMin"};
  static_assert(static_cast<size_t>(Opcode::argmin) + 1 ==
                static_cast<size_t>(Opcode::sum) + kReducers.size());
  return kReducers[static_cast<size_t>(opcode) - static_cast<size_t>(Opcode::sum)];
}

// Counts the labels that are in range and not ignored.
View count_labels(const View& labels, const Scalar& ignore_index, const Scalar& classes,
                  Target& target) {
  const Program& is_counted = Program::cached<3>([](auto label, auto ignored, auto limit) {
    return (label != ignored) * (label >= 0) * (label < limit);
  });
  const View counts = target.temporary(labels.shape(), DType::bool_);
  map(is_counted, DType::int64, {counts}, {labels, ignore_index, classes}, target);
  View count = target.temporary({1}, DType::int64);
  lower_reduction(Opcode::sum, count, counts, target);
  return count;
}

}  // namespace

void lower_reduction(Opcode opcode, const View& y, const View& x, Target& target) {
  const ReductionLoops loops = reduction_loops(y.layout, x.layout);
  const StridedLoop& kept = loops.kept;
  const StridedLoop& reduced = loops.reduced;
  const int width = width_for(reduced, size_of(x.dtype));
  const int64_t iterations = ceil_div(reduced.numel, width);
  const ThreadGroups groups = groups_for(kept.numel, iterations, reduced.step(0), kept.step(1));
  const int64_t parts = parts_for(kept.numel, iterations, groups);
  const auto partials = parts > 1 ? target.scratch(parts * kept.numel * kPartialBytes) : nullptr;

  const auto pass = [&](ThreadGroups its_groups, bool is_second) {
    KernelCall call("reduce.cuh", "Reduce", reducer_for(opcode), compute_type(x.dtype), y.dtype,
                    x.dtype, width, kept.rank, reduced.rank);
    call.add(y.data(), x.data(), partials ? partials->memory() : nullptr, kept.numel, reduced.numel,
             parts);
    call.add_loop(kept, 2);
    call.add_loop(reduced, 1);
    call.add(its_groups, int64_t{is_second});
    call.blocks = its_groups.blocks_for(kept.numel * (is_second ? 1 : parts));
    target.launch(call);
  };
  pass(groups, false);
  if (parts > 1) pass(groups_for(kept.numel, parts, kept.numel, 1), true);
}

// If the rows are adjacent in memory, as the columns of a matrix are, one thread for each row is
// already coalesced, so a group is a single thread.
void lower_cumsum(const View& y, const View& x, Target& target) {
  constexpr int64_t kMostIterations = 32;
  const int64_t length = x.shape().back();
  const int64_t step = x.layout.strides.back();
  Dims shape = x.shape();
  shape[shape.size() - 1] = 1;
  const StridedLoop starts(shape, {&x.layout, &y.layout}, StridedLoop::Order::memory);
  const bool is_by_rows = groups_for(starts.numel, length, step, starts.step(0)).spacing >= 8;
  const ThreadGroups groups =
      is_by_rows ? ThreadGroups() : groups_for(1, std::min<int64_t>(length, kWarp), 1, 0);
  const int64_t iterations = std::min(ceil_div(length, groups.size), kMostIterations);
  const int64_t chunks = ceil_div(length, iterations * groups.size);

  const auto pass = [&](const View& sums, bool only_sums) {
    KernelCall call("reduce.cuh", "Cumsum", compute_type(x.dtype), y.dtype, x.dtype, starts.rank);
    call.add(y.data(), x.data(), sums.data());
    call.add_loop(starts, 2);
    call.add(step, y.layout.strides.back(), starts.numel, length, chunks, iterations, groups,
             int64_t{only_sums});
    call.blocks = groups.blocks_for(chunks * starts.numel);
    target.launch(call);
  };
  if (chunks == 1) return pass(x, false);  // a row's first chunk reads no sums

  const View sums = target.temporary({chunks, starts.numel}, wide_type(x.dtype));
  const View running_sums = target.temporary(sums.shape(), sums.dtype);
  pass(sums, true);
  lower_cumsum(transposed(running_sums), transposed(sums), target);
  pass(running_sums, false);
}

// The table of tensors is passed in the kernel's parameters, as for `foreach`.
void lower_sum_of_squares(const Instruction& instruction, Target& target) {
  constexpr size_t kCapacity = 160;
  constexpr int64_t kMostBlocks = 1024;
  const DType dtype = instruction.input().dtype;
  const int width = width_for(size_of(dtype));
  const auto launches = ceil_div(std::ssize(instruction.inputs), kCapacity);
  const View sums = target.temporary({launches * kMostBlocks}, DType::float64);
  int64_t filled = 0;
  for (auto rest = instruction.inputs; !rest.empty();) {
    const auto xs = rest.first(std::min(kCapacity, rest.size()));
    rest = rest.subspan(xs.size());
    KernelCall call("reduce.cuh", "SumOfSquares", dtype, width, static_cast<int>(xs.size()));
    call.add(sums.with(sums.layout.selected(0, filled)).data());
    int64_t tiles = 0;
    for (const Argument& x : xs) {
      call.add(tiles, x.view->layout.numel(), x.view->data());
      tiles += ceil_div(x.view->layout.numel(), kThreads * width);
    }
    call.add(tiles);
    call.blocks = std::min(blocks_for(tiles, 1), kMostBlocks);
    filled += call.blocks;
    target.launch(call);
  }
  const View& y = instruction.output();
  lower_reduction(Opcode::sum, y.with(y.layout.unsqueezed(0)),
                  sums.with(sums.layout.sliced(0, 0, filled)), target);
}

void lower_softmax(const Instruction& instruction, Target& target) {
  const View& y = instruction.output();
  const View& x = instruction.input();
  const StridedLoop starts = loop_over_rows({&y.layout, &x.layout});
  const int64_t length = x.shape().back();
  const int width = width_for(std::max(size_of(x.dtype), size_of(y.dtype)));
  const ThreadGroups groups =
      groups_for(starts.numel, ceil_div(length, width), x.layout.strides.back(), starts.step(1));

  KernelCall call("softmax.cuh", "Softmax", instruction.opcode == Opcode::log_softmax,
                  compute_type(x.dtype), y.dtype, x.dtype, width, starts.rank);
  call.add(y.data(), x.data(), y.layout.strides.back(), x.layout.strides.back(), starts.numel,
           length);
  call.add_loop(starts, 2);
  call.add(groups);
  call.blocks = groups.blocks_for(starts.numel);
  target.launch(call);
}

void add_labels(KernelCall& call, const Instruction* loss, Target& target, std::byte* counted) {
  if (loss == nullptr) return call.add(std::array<int64_t, 12>{});
  const View& labels = loss->input(1);
  call.add(labels.data(), counted, labels.layout.strides[0], labels.shape()[0],
           loss->input(0).shape()[1], loss->scalar(2).integer(),
           int64_t{loss->scalar(3).real() != 0}, loss->scalar(4).real(), loss->scalar(5).integer());
  add_reporter(call, Opcode::check_label, loss->origin, target);
}

// Blocks cannot wait for each other, yet they all share two values: the count of labels that the
// gradient is divided by, and the sum of the losses. A small batch gets one block, and so needs one
// launch. For a medium batch, each block counts the labels itself, and a second launch sums the
// losses. For a large batch, earlier launches count the labels.
void lower_cross_entropy(const Instruction& instruction, Target& target) {
  constexpr int64_t kMostMerged = 4;
  constexpr int64_t kMostLabelReads = int64_t{1} << 20;

  const View& loss = instruction.output(0);
  const View* grad = instruction.outputs.size() > 1 ? &instruction.output(1) : nullptr;
  const View& logits = instruction.input(0);
  const View& labels = instruction.input(1);
  const Scalar& ignore_index = instruction.scalar(2);
  const bool is_mean = instruction.scalar(3).real() != 0;
  const int64_t rows = logits.shape()[0];
  const int64_t classes = logits.shape()[1];
  const Dims& strides = logits.layout.strides;

  const DType grad_dtype = grad != nullptr ? grad->dtype : logits.dtype;
  const int width = width_for(std::max(size_of(logits.dtype), size_of(grad_dtype)));
  const ThreadGroups groups = groups_for(rows, ceil_div(classes, width), strides[1], strides[0]);
  const int64_t blocks = groups.blocks_for(rows) <= kMostMerged ? 1 : groups.blocks_for(rows);
  const View losses = blocks == 1 ? loss : target.temporary({blocks}, DType::float64);
  const View count = is_mean && blocks * rows > kMostLabelReads
                         ? count_labels(labels, ignore_index, classes, target)
                         : View();

  KernelCall call("softmax.cuh", "CrossEntropy", compute_type(logits.dtype), losses.dtype,
                  grad_dtype, logits.dtype, width);
  call.add(losses.data(), grad != nullptr ? grad->data() : nullptr, logits.data(), strides[0],
           strides[1], groups);
  add_labels(call, &instruction, target, count.storage ? count.data() : nullptr);
  call.blocks = blocks;
  target.launch(call);
  if (blocks > 1) {
    lower_reduction(Opcode::sum, loss.with(loss.layout.unsqueezed(0)), losses, target);
  }
}

}  // namespace wick::cuda
