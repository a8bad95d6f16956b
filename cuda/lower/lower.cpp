// Which kernel each opcode gets, and the lowering of the elementwise opcodes.
//
// Each function here mirrors a struct in kernels/: first its template arguments, then its members
// in order. The two cannot drift far apart, because the generated source asserts that the struct's
// size equals the number of bytes that the host wrote.
#include <algorithm>
#include <bit>

#include "launch.hpp"

namespace wick::cuda {
namespace {

void lower_foreach(const Instruction& instruction, Target& target) {
  const size_t groups = instruction.groups();
  const size_t ys = instruction.program->outputs().size();
  const size_t xs = instruction.views_per_group();
  const auto scalars = instruction.inputs.subspan(groups * xs);
  const int width = width_for(size_of(instruction.compute));

  // The table of groups is passed in the kernel's parameters, so nothing is uploaded. It has room
  // for some 50 of Adam's groups, and a model with more parameters takes several launches.
  const size_t room = KernelCall::kMaxBytes - 16 - 16 * (scalars.size() + 1);
  const size_t capacity = room / (8 * (2 + ys + xs));
  int64_t numbers = 0;
  for (size_t i = 0; i < xs; ++i)
    numbers |= int64_t{instruction.is_number_in_each_group(i)} << (ys + i);
  for (size_t first = 0; first < groups; first += capacity) {
    const size_t count = std::min(capacity, groups - first);
    // Each size of table is a separate kernel to compile, so the size is rounded up to a power of
    // two. The padding groups start past the last tile, so no block picks them.
    const size_t rows = std::min(capacity, std::bit_ceil(count));
    KernelCall call("elementwise.cuh", "Foreach", *instruction.program, instruction.compute, width,
                    static_cast<int>(ys + xs), static_cast<int>(rows));
    int64_t tiles = 0;
    for (size_t g = first; g < first + count; ++g) {
      const int64_t numel = instruction.output(g * ys).layout.numel();
      call.add(tiles, numel);
      for (size_t i = 0; i < ys; ++i) call.add(instruction.output(g * ys + i).data());
      for (size_t i = 0; i < xs; ++i) call.add(instruction.input(g * xs + i).data());
      tiles += ceil_div(numel, kThreads * width);
    }
    for (size_t word = 0; word < (rows - count) * (2 + ys + xs); ++word) call.add(tiles);
    call.add(tiles, numbers);
    for (const Argument& scalar : scalars) call.add_slot(scalar, instruction.compute);
    call.add_slot(Scalar(), instruction.compute);
    call.blocks = blocks_for(tiles, 1);
    target.launch(call);
  }
}

// Returns false unless the instruction is a plain copy that `Transpose` suits.
bool lower_as_transpose(const Instruction& instruction, Target& target) {
  const View& y = instruction.output();
  const View* x = instruction.inputs[0].view;
  if (!instruction.program->is_identity() || x == nullptr || x->dtype != y.dtype ||
      instruction.compute != compute_type(y.dtype)) {
    return false;
  }
  const StridedLoop loop(y.shape(), {&y.layout, &x->layout}, StridedLoop::Order::memory);
  const int across = loop.rank - 1;
  const int64_t* x_strides = loop.strides[1];
  const auto down = std::find(x_strides, x_strides + across, 1) - x_strides;
  if (down == across || loop.step(0) != 1 || loop.step(1) == 0) return false;
  const int64_t rows = loop.shape[down];
  const int64_t columns = loop.shape[across];
  if (std::min(rows, columns) < kWarp / 2) return false;  // most of each tile would be empty

  // The remaining dimensions index a batch of matrices.
  Dims shape(loop.shape, loop.shape + across);
  shape[down] = 1;
  const Dims grid{shape.product(), ceil_div(rows, kWarp), ceil_div(columns, kWarp)};
  KernelCall call("transpose.cuh", "Transpose", y.dtype, across);
  call.add(y.data(), x->data(), rows, columns, loop.strides[0][down], loop.step(1), grid.product());
  call.add_loop(grid, {{1, 0, 0}, {0, kWarp, 0}, {0, 0, kWarp}});
  call.add_loop(shape, {Dims(loop.strides[0], loop.strides[0] + across),
                        Dims(x_strides, x_strides + across)});
  call.blocks = blocks_for(grid.product(), 1);
  target.launch(call);
  return true;
}

void lower_iota(const View& y, Target& target) {
  KernelCall call("fill.cuh", "Iota", y.dtype);
  call.add(y.data(), y.layout.numel());
  call.blocks = blocks_for(y.layout.numel());
  target.launch(call);
}

void lower_random(const Instruction& instruction, Target& target) {
  const View& y = instruction.output();
  const bool has_range = instruction.opcode == Opcode::integers;
  KernelCall call("fill.cuh", "Random", instruction.opcode == Opcode::normal, y.dtype);
  call.add(y.data(), y.layout.numel(), instruction.scalar(0).integer(),
           instruction.scalar(1).integer(), has_range ? instruction.scalar(2).integer() : 0);
  call.blocks = blocks_for(y.layout.numel(), kThreads * width_for(size_of(y.dtype)));
  target.launch(call);
}

void lower_check(const Instruction& instruction, Target& target) {
  const View& x = instruction.input();
  const Scalar& low = instruction.scalar(1);
  const Scalar& high = instruction.scalar(2);
  const bool is_real = is_floating(x.dtype) || !low.is_integral() || !high.is_integral();
  const StridedLoop loop(x.shape(), {&x.layout}, StridedLoop::Order::memory);

  KernelCall call("check.cuh", "Check", is_real ? DType::float64 : DType::int64, x.dtype,
                  loop.rank);
  call.add(x.data(), loop.numel);
  call.add_loop(loop, 1);
  if (is_real) {
    call.add(low.real(), high.real());
  } else {
    call.add(low.integer(), high.integer());
  }
  add_reporter(call, instruction.opcode, instruction.origin, target);
  call.blocks = blocks_for(loop.numel);
  target.launch(call);
}

}  // namespace

void add_reporter(KernelCall& call, Opcode check, const char* origin, Target& target) {
  call.add(target.fault_record(), static_cast<int64_t>(check), origin);
}

int add_elementwise(KernelCall& call, const Instruction& instruction, MapUse use) {
  const bool is_epilogue = use.is_epilogue;
  static const Layout kNoLayout;  // of a scalar: it broadcasts to anything
  static const Scalar kGiven;

  std::array<Argument, StridedLoop::kMaxOperands> operands;
  auto* end = std::ranges::copy(instruction.outputs, operands.data()).out;
  if (is_epilogue) *end++ = kGiven;
  end = std::ranges::copy(instruction.inputs.subspan(is_epilogue ? 2 : 0), end).out;
  const auto count = static_cast<int>(end - operands.data());

  std::array<const Layout*, StridedLoop::kMaxOperands> layouts{};
  int64_t widest = 1;
  for (int i = 0; i < count; ++i) {
    const View* view = operands[i].view;
    layouts[i] = view != nullptr ? &view->layout : &kNoLayout;
    if (view != nullptr) widest = std::max(widest, size_of(view->dtype));
  }
  const bool is_in_order = is_epilogue || use.row_length > 0;
  const StridedLoop loop(instruction.output().shape(), std::span(layouts.data(), count),
                         is_in_order ? StridedLoop::Order::logical : StridedLoop::Order::memory);
  int width = is_epilogue ? 1 : width_for(loop, count, widest);
  while (use.row_length < loop.numel && use.row_length % width != 0) width /= 2;

  call.add_argument(instruction.program != nullptr ? *instruction.program : Program::identity());
  call.add_argument(instruction.compute);
  call.add_argument(width);
  call.add_argument(loop.rank);
  call.add(loop.numel);
  call.add_loop(loop, count);
  for (const Argument& operand : std::span(operands.data(), count)) {
    if (operand.view != nullptr) {
      call.add_argument(operand.view->dtype);
    } else {
      call.add_argument(operand.scalar == &kGiven ? "Given" : "Constant");
    }
    call.add_slot(operand, instruction.compute);
  }
  return width;
}

void lower_elementwise(const Instruction& instruction, Target& target) {
  if (lower_as_transpose(instruction, target)) return;
  KernelCall call("elementwise.cuh", "Elementwise");
  const int width = add_elementwise(call, instruction);
  call.blocks = blocks_for(instruction.output().layout.numel(), kThreads * width);
  target.launch(call);
}

void map(const Program& program, DType math, std::initializer_list<Argument> outputs,
         std::initializer_list<Argument> inputs, Target& target) {
  const Opcode opcode = program.reduced_dims() != 0 ? Opcode::map_reduce : Opcode::elementwise;
  lower({opcode, outputs, inputs, &program, compute_type(math)}, target);
}

void copy(const View& to, const View& from, Target& target) {
  map(Program::identity(), to.dtype, {to}, {from}, target);
}

View Target::fixed_copy(const View& x) {
  View fixed = temporary(x.shape(), x.dtype);
  copy(fixed, x, *this);
  return fixed;
}

LowerFunction fused_lowering(Opcode opcode) {
  switch (opcode) {
    case Opcode::softmax:
    case Opcode::log_softmax:
      return lower_softmax;
    case Opcode::cross_entropy:
      return lower_cross_entropy;
    case Opcode::topk:
      return lower_topk;
    case Opcode::sum_of_squares:
      return lower_sum_of_squares;
    case Opcode::map_reduce:
      return lower_map_reduce;
    case Opcode::conv2d:
    case Opcode::conv2d_input:
    case Opcode::conv2d_weight:
      return lower_convolution;
    case Opcode::max_pool2d:
    case Opcode::max_pool2d_input:
    case Opcode::avg_pool2d:
    case Opcode::avg_pool2d_input:
      return lower_pooling;
    case Opcode::attention:
    case Opcode::attention_backward:
      return lower_attention;
    default:
      return nullptr;
  }
}

void lower(const Instruction& instruction, Target& target) {
  switch (instruction.opcode) {
    case Opcode::elementwise:
      return lower_elementwise(instruction, target);
    case Opcode::foreach:
      return lower_foreach(instruction, target);
    case Opcode::sum:
    case Opcode::mean:
    case Opcode::prod:
    case Opcode::max:
    case Opcode::min:
    case Opcode::argmax:
    case Opcode::argmin:
      return lower_reduction(instruction.opcode, instruction.output(), instruction.input(), target);
    case Opcode::sort_ascending:
    case Opcode::sort_descending:
      return lower_sort(instruction, target);
    case Opcode::cumsum:
      return lower_cumsum(instruction.output(), instruction.input(), target);
    case Opcode::gather:
      return lower_gather(instruction, target);
    case Opcode::scatter:
      return lower_scatter(instruction, target);
    case Opcode::matmul:
      return lower_matmul(instruction, target);
    case Opcode::iota:
      return lower_iota(instruction.output(), target);
    case Opcode::uniform:
    case Opcode::normal:
    case Opcode::integers:
      return lower_random(instruction, target);
    case Opcode::check_index:
    case Opcode::check_label:
    case Opcode::check_value:
    case Opcode::check_divisor:
      return lower_check(instruction, target);
    default:
      return fused_lowering(instruction.opcode)(instruction, target);
  }
}

}  // namespace wick::cuda
