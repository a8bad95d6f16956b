// Lowering a Program with reductions, for kernels/map_reduce.cuh.
#include <algorithm>

#include "launch.hpp"
#include "runtime/jit.hpp"

namespace wick::cuda {
namespace {

constexpr int64_t kPartialStateBytes = 16;   // the largest Partial<T>
constexpr int64_t kMostPartsPerMember = 16;  // each group has to combine all the parts of its row

int64_t distinct_elements(const Layout& layout) {
  int64_t count = 1;
  for (int64_t d = 0; d < layout.rank(); ++d) count *= layout.strides[d] != 0 ? layout.shape[d] : 1;
  return count;
}

// The operands, broadcast to their common shape and permuted into the order that the kernel wants:
// first the kept dimensions, then the reduced ones. Within each set, the dimensions follow the
// memory order of the largest operand.
class Arranged {
 public:
  explicit Arranged(const Instruction& original) : instruction(original) {
    const Dims shape = original.broadcast_shape();
    const Dims kept = without_dims(shape, original.program->reduced_dims());
    const size_t count = original.outputs.size() + original.inputs.size();
    Layout guide{shape, Dims::filled(shape.size(), 0)};
    for (size_t i = 0; i < count; ++i) {
      const View* view = original.operand(i).view;
      operands_[i] = view != nullptr ? views_[i] = view->with(view->layout.broadcast_to(shape))
                                     : original.operand(i);
      if (view != nullptr && distinct_elements(views_[i].layout) > distinct_elements(guide)) {
        guide = views_[i].layout;
      }
    }

    const auto is_reduced = [&](int64_t d) { return kept[d] != shape[d]; };
    Dims order;
    for (int64_t d = 0; d < shape.size(); ++d) order.push_back(d);
    std::ranges::stable_sort(order, {}, [&](int64_t d) {
      return std::pair(is_reduced(d), -std::abs(guide.strides[d]));
    });
    for (View& view : std::span(views_).first(count)) {
      if (view.storage != nullptr) view.layout = view.layout.permuted(order);
    }
    for (const int64_t d : order) {
      if (shape[d] > 1) (is_reduced(d) ? element_stride : row_stride) = guide.strides[d];
    }
    rows = kept.product();
    length = shape.product() / rows;
    instruction.outputs = std::span(operands_).first(original.outputs.size());
    instruction.inputs =
        std::span(operands_).subspan(original.outputs.size(), original.inputs.size());
  }

  Instruction instruction;
  int64_t rows;
  int64_t length;
  int64_t row_stride = 0;  // both of the largest operand
  int64_t element_stride = 0;

 private:
  std::array<View, StridedLoop::kMaxOperands> views_;
  std::array<Argument, StridedLoop::kMaxOperands> operands_;
};

}  // namespace

void lower_map_reduce(const Instruction& instruction, Target& target) {
  const Arranged arranged(instruction);
  const int64_t rows = arranged.rows;
  const int64_t length = arranged.length;
  KernelCall start("map_reduce.cuh", "MapReduce");
  const int width = add_elementwise(start, arranged.instruction, {.row_length = length});

  const int64_t iters = ceil_div(length, width);
  const ThreadGroups groups = groups_for(rows, iters, arranged.element_stride, arranged.row_stride);
  const int64_t parts = std::min(parts_for(rows, iters, groups), kMostPartsPerMember * groups.size);
  const std::vector<int> passes = passes_of_reductions(*instruction.program);
  const auto partials =
      parts > 1 ? target.scratch(std::ssize(passes) * parts * rows * kPartialStateBytes) : nullptr;

  int64_t one_for_each_row = 0;
  int64_t written = 1;
  for (size_t i = 0; i < instruction.outputs.size(); ++i) {
    const bool is_whole = instruction.output(i).layout.numel() > rows;
    if (is_whole) written = length;
    if (!is_whole) one_for_each_row |= int64_t{1} << i;
  }

  const int64_t output_pass = std::ranges::max(passes) + 1;
  for (int64_t last = parts > 1 ? 0 : output_pass; last <= output_pass; ++last) {
    const int64_t tasks = last == output_pass && written == 1 ? rows : rows * parts;
    KernelCall call = start;
    call.add(partials ? partials->memory() : nullptr, rows, length, parts, one_for_each_row,
             written, last, tasks, groups);
    call.blocks = groups.blocks_for(tasks);
    target.launch(call);
  }
}

}  // namespace wick::cuda
