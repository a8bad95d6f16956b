// Lowering for the kernels whose threads work in teams: reductions, scans, softmax and
// cross-entropy.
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

// How many labels are classes and not ignored.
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
  const int64_t turns = ceil_div(reduced.numel, width);
  const Teams teams = teams_for(kept.numel, turns, reduced.step(0), kept.step(1));
  const int64_t parts = parts_for(kept.numel, turns, teams);
  const auto partials = parts > 1 ? target.scratch(parts * kept.numel * kPartialBytes) : nullptr;

  const auto pass = [&](Teams its_teams, bool is_second) {
    KernelCall call("reduce.cuh", "Reduce", reducer_for(opcode), compute_type(x.dtype), y.dtype,
                    x.dtype, width, kept.rank, reduced.rank);
    call.add(y.data(), x.data(), partials ? partials->memory() : nullptr, kept.numel, reduced.numel,
             parts);
    call.add_loop(kept, 2);
    call.add_loop(reduced, 1);
    call.add(its_teams, int64_t{is_second});
    call.blocks = its_teams.blocks_for(kept.numel * (is_second ? 1 : parts));
    target.launch(call);
  };
  pass(teams, false);
  if (parts > 1) pass(teams_for(kept.numel, parts, kept.numel, 1), true);
}

// If the rows are neighbours in memory, as the columns of a matrix are, a team is one thread.
void lower_cumsum(const View& y, const View& x, Target& target) {
  constexpr int64_t kMostTurns = 32;
  const int64_t length = x.shape().back();
  const int64_t step = x.layout.strides.back();
  Dims shape = x.shape();
  shape[shape.size() - 1] = 1;
  const StridedLoop starts(shape, {&x.layout, &y.layout}, StridedLoop::Order::memory);
  const bool is_by_rows = teams_for(starts.numel, length, step, starts.step(0)).spacing >= 8;
  const Teams teams = is_by_rows ? Teams() : teams_for(1, std::min<int64_t>(length, kWarp), 1, 0);
  const int64_t turns = std::min(ceil_div(length, teams.size), kMostTurns);
  const int64_t chunks = ceil_div(length, turns * teams.size);

  const auto pass = [&](const View& totals, bool only_totals) {
    KernelCall call("reduce.cuh", "Cumsum", compute_type(x.dtype), y.dtype, x.dtype, starts.rank);
    call.add(y.data(), x.data(), totals.data());
    call.add_loop(starts, 2);
    call.add(step, y.layout.strides.back(), starts.numel, length, chunks, turns, teams,
             int64_t{only_totals});
    call.blocks = teams.blocks_for(chunks * starts.numel);
    target.launch(call);
  };
  if (chunks == 1) return pass(x, false);  // a first chunk reads no totals

  const View totals = target.temporary({chunks, starts.numel}, wide_type(x.dtype));
  const View running_totals = target.temporary(totals.shape(), totals.dtype);
  pass(totals, true);
  lower_cumsum(transposed(running_totals), transposed(totals), target);
  pass(running_totals, false);
}

// The table of tensors travels as parameters, as that of `foreach` does.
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
  const Teams teams =
      teams_for(starts.numel, ceil_div(length, width), x.layout.strides.back(), starts.step(1));

  KernelCall call("softmax.cuh", "Softmax", instruction.opcode == Opcode::log_softmax,
                  compute_type(x.dtype), y.dtype, x.dtype, width, starts.rank);
  call.add(y.data(), x.data(), y.layout.strides.back(), x.layout.strides.back(), starts.numel,
           length);
  call.add_loop(starts, 2);
  call.add(teams);
  call.blocks = teams.blocks_for(starts.numel);
  target.launch(call);
}

void add_labels(KernelCall& call, const Instruction* loss, Target& target, std::byte* counted) {
  if (loss == nullptr) return call.add(std::array<int64_t, 12>{});
  const View& labels = loss->input(1);
  call.add(labels.data(), counted, labels.layout.strides[0], labels.shape()[0],
           loss->input(0).shape()[1], loss->scalar(2).integer(),
           int64_t{loss->scalar(3).real() != 0}, loss->scalar(4).real(), loss->scalar(5).integer());
  add_alarm(call, Opcode::check_label, loss->origin, target);
}

// Blocks cannot wait for each other, and there are two things that they all share: the count of
// labels that the slope is divided by, and the total loss. A small batch gets one block, and so
// needs one launch. A middling one has each block count the labels for itself.
void lower_cross_entropy(const Instruction& instruction, Target& target) {
  constexpr int64_t kMostBlocksToMerge = 4;
  constexpr int64_t kMostLabelReads = int64_t{1} << 20;

  const View& loss = instruction.output(0);
  const View* slope = instruction.outputs.size() > 1 ? &instruction.output(1) : nullptr;
  const View& logits = instruction.input(0);
  const View& labels = instruction.input(1);
  const Scalar& ignore_index = instruction.scalar(2);
  const bool is_mean = instruction.scalar(3).real() != 0;
  const int64_t rows = logits.shape()[0];
  const int64_t classes = logits.shape()[1];
  const Dims& strides = logits.layout.strides;

  const DType slope_dtype = slope != nullptr ? slope->dtype : logits.dtype;
  const int width = width_for(std::max(size_of(logits.dtype), size_of(slope_dtype)));
  const Teams teams = teams_for(rows, ceil_div(classes, width), strides[1], strides[0]);
  const int64_t blocks = teams.blocks_for(rows) <= kMostBlocksToMerge ? 1 : teams.blocks_for(rows);
  const View losses = blocks == 1 ? loss : target.temporary({blocks}, DType::float64);
  const View count = is_mean && blocks * rows > kMostLabelReads
                         ? count_labels(labels, ignore_index, classes, target)
                         : View();

  KernelCall call("softmax.cuh", "CrossEntropy", compute_type(logits.dtype), losses.dtype,
                  slope_dtype, logits.dtype, width);
  call.add(losses.data(), slope != nullptr ? slope->data() : nullptr, logits.data(), strides[0],
           strides[1], teams);
  add_labels(call, &instruction, target, count.storage ? count.data() : nullptr);
  call.blocks = blocks;
  target.launch(call);
  if (blocks > 1) {
    lower_reduction(Opcode::sum, loss.with(loss.layout.unsqueezed(0)), losses, target);
  }
}

}  // namespace wick::cuda
