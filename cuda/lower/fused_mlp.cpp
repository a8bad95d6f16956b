// Which instructions fit in a fully fused MLP (kernels/fused_mlp.cuh), and the stage of each.
#include "fused_mlp.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <map>
#include <optional>

#include "runtime/jit.hpp"

namespace wick::cuda {
namespace {

// Every GPU gives a block 48 KiB of shared memory, and the block-wide reductions take some of it.
constexpr int64_t kSharedBytes = 43 << 10;
constexpr int64_t kMostWeightBytes = 34 << 10;  // [64, 64] in float64
constexpr int64_t kFewestTileRows = 4;
constexpr int64_t kMostSumBytes = 448;  // in a thread's registers, which are at most 255 words
constexpr size_t kMostSlots = 240;      // among the kernel's parameters
constexpr int64_t kMostBlocks = 256;    // each block has its own partial sums to write

// The rows of a buffer start at multiples of 4 elements, for vector loads. An odd multiple avoids
// bank conflicts: any 8 consecutive rows then start in different banks. Rows of fewer than 4
// elements get an odd stride.
int64_t row_stride(int64_t elements) {
  return elements < 4 ? elements | 1 : (ceil_div(elements, 4) | 1) * 4;
}

// In a matmul, the lanes of a warp read the same element of a row at once. In global memory that
// would use one word of a 32-byte sector. So an operand in global memory is first copied to a spare
// buffer in shared memory. This is that buffer's width. A weight's gradient (`is_sum`) needs room
// for both its operands.
int64_t spare_width(const Dims& a, const Dims& b, bool is_sum) {
  return is_sum ? row_stride(a[0]) + row_stride(b[1]) : row_stride(a[1]);
}
int64_t weight_size(const Dims& shape) { return shape[0] * (shape[1] | 1); }

bool is_along_rows(const encoding::Task& reduction) {
  const Dims& shape = reduction.outputs[0].layout.shape;
  return shape.size() == 2 && shape[1] == 1;
}

// The shared memory, registers and parameters that the tasks accepted so far need.
class Budget {
 public:
  bool operator()(const encoding::Task& task, std::span<const int> row_dims) {
    const Opcode opcode = task.head.opcode;
    const bool is_sum = row_dims[0] == TiledRun::kSummed;
    const bool is_layer = opcode == Opcode::matmul && !is_sum;
    // Fusion starts at the first layer. The ordinary kernels do as well on the work before it.
    if (slots_ == 0 && !is_layer) return false;
    if (slots_ == 0) dtype_ = task.inputs[0].dtype;
    if (!has_stage(task, is_sum) || !suits_operands(task, row_dims)) return false;

    Budget next = *this;
    next.slots_ += row_dims.size();
    next.has_loss_ |= opcode == Opcode::cross_entropy;
    if (opcode == Opcode::check_value) next.checker_ = task.head.origin;
    if (is_layer) next.weight_ = std::max(weight_, weight_size(task.inputs[1].layout.shape));
    if (opcode == Opcode::matmul) {
      next.spare_ = std::max(
          spare_, spare_width(task.inputs[0].layout.shape, task.inputs[1].layout.shape, is_sum));
    }
    if (is_sum) next.sum_bytes_ += bytes_in_registers(task);
    for (size_t i = is_sum ? 1 : 0; i < task.outputs.size(); ++i) {
      next.row_ += row_stride(task.outputs[i].layout.strides[0]);
    }
    if (!next.fits()) return false;
    *this = next;
    return true;
  }

 private:
  // Matmuls in 16 bits or TF32 are left to cuBLAS, which uses the tensor cores.
  bool has_stage(const encoding::Task& task, bool is_sum) const {
    if (dtype_ != DType::float32 && dtype_ != DType::float64) return false;
    switch (task.head.opcode) {
      case Opcode::elementwise:
        return task.head.compute == dtype_;
      case Opcode::matmul:
        return task.inputs[0].dtype == dtype_ && !task.head.tf32;
      case Opcode::cross_entropy:
        return task.inputs[0].dtype == dtype_ && !has_loss_;
      case Opcode::softmax:
      case Opcode::log_softmax:
        return task.inputs[0].dtype == dtype_;
      case Opcode::check_value:  // the kernel has one FaultReporter, which names one op
        return task.inputs[0].dtype == dtype_ &&
               checker_.value_or(task.head.origin) == task.head.origin;
      case Opcode::sum:
      case Opcode::mean:
        return task.inputs[0].dtype == dtype_ && (is_sum || is_along_rows(task));
      default:
        return false;
    }
  }

  // Each operand must be a matrix with at most one column for each thread. The buffers all have one
  // dtype, in which a bool is stored as 0 or 1.
  bool suits_operands(const encoding::Task& task, std::span<const int> row_dims) const {
    for (size_t i = 0; i < row_dims.size(); ++i) {
      const encoding::Value& x = task.operand(i);
      const bool is_output = i < task.outputs.size();
      if (is_output && x.dtype != dtype_ && (x.dtype != DType::bool_ || row_dims[0] < 0))
        return false;
      if (x.layout.rank() > 2 || x.layout.numel() == 0) return false;
      const bool is_labels = task.head.opcode == Opcode::cross_entropy && x.layout.rank() == 1;
      for (int64_t d = 0; d < x.layout.rank() && !is_labels; ++d) {
        if (d != row_dims[i] && x.layout.shape[d] > kThreads) return false;
      }
    }
    return true;
  }

  int64_t bytes_in_registers(const encoding::Task& task) const {
    if (task.head.opcode != Opcode::matmul) return 2 * sizeof(double);
    const Dims& shape = task.outputs[0].layout.shape;
    const auto across =
        static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(shape[1], 2)));
    return ceil_div(shape[0] * across, kThreads) * size_of(dtype_);
  }

  bool fits() const {
    return weight_ * size_of(dtype_) <= kMostWeightBytes && sum_bytes_ <= kMostSumBytes &&
           (weight_ + kFewestTileRows * (row_ + spare_)) * size_of(dtype_) <= kSharedBytes &&
           slots_ <= kMostSlots;
  }

  DType dtype_ = DType::float32;
  int64_t weight_ = 0;  // elements of the largest weight
  int64_t row_ = 0;     // elements for one row of the batch, over all the buffers
  int64_t spare_ = 0;   // the same, for the spare buffer
  int64_t sum_bytes_ = 0;
  size_t slots_ = 0;
  bool has_loss_ = false;
  std::optional<const char*> checker_;  // the name of the op whose checks are in the kernel
};

}  // namespace

RunFilter fused_mlp_filter(int64_t rows) { return rows > 0 ? RunFilter(Budget()) : nullptr; }

// Writes the stages as C++ types, and collects the slots that they refer to.
class FusedMlpKernel::Writer {
 public:
  Writer(FusedMlpKernel& kernel, std::span<const Instruction> instructions, const TiledRun& run)
      : kernel_(kernel), instructions_(instructions), run_(run) {}

  void write() {
    int64_t weight = 0;
    for (size_t i = 0; i < instructions_.size(); ++i) {
      const bool is_layer = instructions_[i].opcode == Opcode::matmul && run_.row_dims[i][0] == 0;
      if (is_layer) weight = std::max(weight, weight_size(instructions_[i].input(1).shape()));
    }
    const int64_t buffer_size = place_buffers(kSharedBytes / size_of(kernel_.dtype_) - weight);

    for (size_t i = 0; i < instructions_.size(); ++i) {
      stages_.push_back(stage_of(instructions_[i], run_.row_dims[i]));
    }
    KernelCall& call = kernel_.start_;
    call.define(fmt::format(
        "{}constexpr int kBufferSize = {}, kWeightSize = {}, kSlots = {};\n"
        "using Stages = List<\n    {}>;\n",
        formulas_, buffer_size, weight, kernel_.slots_.size(), fmt::join(stages_, ",\n    ")));
    call.add_argument(kernel_.dtype_);
    call.add_argument(static_cast<int>(kernel_.height_));
    call.add_argument("kBufferSize, kWeightSize, kSlots, Stages");
  }

 private:
  struct Buffer {
    int64_t stride;
    int64_t start = 0;
  };

  // Gives each local storage a buffer in shared memory, and makes a batch tile as tall as `room`
  // elements allow. Returns the size of all the buffers.
  int64_t place_buffers(int64_t room) {
    int64_t row = 0;
    std::vector<Buffer*> in_order;
    for (const Instruction& instruction : instructions_) {
      for (const Argument& y : instruction.outputs) {
        const Storage* storage = y.view->storage.get();
        if (std::ranges::count(run_.local, storage) == 0 || buffers_.contains(storage)) continue;
        const int64_t stride = row_stride(storage->bytes() / run_.rows / size_of(y.view->dtype));
        in_order.push_back(&(buffers_[storage] = {stride, row}));
        row += stride;
      }
    }
    int64_t spare = 0;
    for (size_t i = 0; i < instructions_.size(); ++i) {
      const Instruction& in = instructions_[i];
      if (in.opcode != Opcode::matmul) continue;
      const bool is_sum = run_.row_dims[i][0] == TiledRun::kSummed;
      const bool a_is_global = !buffers_.contains(in.input(0).storage.get());
      const bool b_is_global = is_sum && !buffers_.contains(in.input(1).storage.get());
      spare = std::max(spare, (a_is_global ? row_stride(in.input(0).shape()[is_sum ? 0 : 1]) : 0) +
                                  (b_is_global ? row_stride(in.input(1).shape()[1]) : 0));
    }
    spare_start_ = std::exchange(row, row + spare);
    const int64_t fit = room / std::max<int64_t>(row, 1) / kFewestTileRows * kFewestTileRows;
    kernel_.height_ = std::min<int64_t>(fit, kMostTileRows);
    for (Buffer* buffer : in_order) buffer->start *= kernel_.height_;
    spare_start_ *= kernel_.height_;
    return row * kernel_.height_;
  }

  size_t add_slot(const Argument& operand) {
    kernel_.slots_.push_back({operand});
    return kernel_.slots_.size() - 1;
  }

  size_t add_sum(const Argument& y) {
    kernel_.slots_.push_back({y, kernel_.sums_});
    kernel_.sums_ += y.view->layout.numel();
    return kernel_.slots_.size() - 1;
  }

  // The type that accesses x's elements. `layout` is x's layout, with the batch's rows first.
  std::string matrix(const Argument& x, const Layout& layout, bool is_batched = true) {
    const int64_t step = layout.rank() > 1 && layout.shape[1] > 1 ? layout.strides[1] : 0;
    if (const auto buffer = buffers_.find(x.view->storage.get()); buffer != buffers_.end()) {
      return fmt::format("InShared<{}, {}, {}, {}>", buffer->second.start + layout.offset,
                         buffer->second.stride, step, x.view->dtype == DType::bool_);
    }
    return fmt::format("InGlobal<{}, {}, {}, {}, {}>", add_slot(x), type_name(x.view->dtype),
                       layout.strides[0], step, is_batched);
  }
  std::string matrix(const Argument& x) { return matrix(x, x.view->layout); }

  // The same for an operand of a matmul, which must be in shared memory. If x has no buffer, this
  // adds a stage that copies it to the spare buffer at `start`, and advances `start`.
  std::string in_shared(const Argument& x, const Layout& layout, int64_t& start) {
    std::string source = matrix(x, layout);
    if (buffers_.contains(x.view->storage.get())) return source;
    const int64_t stride = row_stride(layout.shape[1]);
    std::string buffer = fmt::format("InShared<{}, {}, 1, false>", start, stride);
    stages_.push_back(
        fmt::format("Map<{}, Apply<Copy, List<{}>, {}>>", layout.shape[1], buffer, source));
    start += stride * kernel_.height_;
    return buffer;
  }

  std::string apply(const Instruction& in, std::span<const Argument> inputs) {
    const std::string name = fmt::format("Formula{}", &in - instructions_.data());
    formulas_ += formula_of(in.program != nullptr ? *in.program : Program::identity(), name);
    std::vector<std::string> ys;
    ys.reserve(in.outputs.size());
    for (const Argument& y : in.outputs) ys.push_back(matrix(y));
    std::string text = fmt::format("Apply<{}, List<{}>", name, fmt::join(ys, ", "));
    for (const Argument& x : inputs) {
      text +=
          ", " + (x.view != nullptr ? matrix(x, x.view->layout.broadcast_to(in.output().shape()))
                                    : fmt::format("Number<{}>", add_slot(x)));
    }
    return text + ">";
  }

  // C++ evaluates a call's arguments in any order. So no call here has two arguments that add
  // slots, and the slots are numbered the same by every compiler.
  std::string stage_of(const Instruction& in, std::span<const int> row_dims) {
    const Dims& shape = in.output().shape();
    if (in.opcode == Opcode::elementwise) {
      return fmt::format("Map<{}, {}>", shape.product() / run_.rows, apply(in, in.inputs));
    }
    const View& x = in.input(0);
    int64_t spare = spare_start_;
    if (in.opcode == Opcode::matmul && row_dims[0] == 0) {
      const std::string a = in_shared(in.inputs[0], x.layout, spare);
      const std::string w = matrix(in.inputs[1], in.input(1).layout, /*is_batched=*/false);
      return fmt::format("Layer<{}, {}, {}, {}, {}, {}>", kernel_.height_, x.shape()[1], shape[1],
                         a, w, apply(in, in.inputs.subspan(2)));
    }

    if (row_dims[0] == 0) return stage_within_rows(in);

    const size_t sum = add_sum(in.outputs[0]);
    if (in.opcode == Opcode::matmul) {
      const std::string a = in_shared(in.inputs[0], x.layout.transposed(0, 1), spare);
      return fmt::format("WeightGradient<{}, {}, {}, {}, {}, {}>", type_name(x.dtype), shape[0],
                         shape[1], a, in_shared(in.inputs[1], in.input(1).layout, spare), sum);
    }
    const std::string input = matrix(in.inputs[0]);
    if (in.opcode == Opcode::cross_entropy) {
      kernel_.loss_ = &in;
      const bool has_grad = in.outputs.size() > 1;
      return fmt::format("Loss<{}, {}, {}, {}>", input, has_grad ? matrix(in.outputs[1]) : input,
                         has_grad, sum);
    }
    return fmt::format("ColumnSums<{}, {}, {}, {}, {}>", x.layout.numel() / run_.rows, input,
                       shape.product() == 1, in.opcode == Opcode::mean, sum);
  }

  std::string stage_within_rows(const Instruction& in) {
    const int64_t width = in.input().layout.numel() / run_.rows;
    const std::string x = matrix(in.inputs[0]);
    if (in.opcode == Opcode::check_value) {
      kernel_.check_ = &in;
      const size_t low = add_slot(in.inputs[1]);
      return fmt::format("CheckRange<{}, {}, Number<{}>, Number<{}>>", width, x, low,
                         add_slot(in.inputs[2]));
    }
    const bool reduces = in.opcode == Opcode::sum || in.opcode == Opcode::mean;
    return fmt::format("{}<{}, {}, {}, {}>", reduces ? "RowSums" : "RowSoftmax", width, x,
                       matrix(in.outputs[0]),
                       in.opcode == Opcode::mean || in.opcode == Opcode::log_softmax);
  }

  FusedMlpKernel& kernel_;
  std::span<const Instruction> instructions_;
  const TiledRun& run_;
  std::map<const Storage*, Buffer> buffers_;
  int64_t spare_start_ = 0;
  std::vector<std::string> stages_;
  std::string formulas_ = formula_of(Program::identity(), "Copy");
};

FusedMlpKernel::FusedMlpKernel(std::span<const Instruction> instructions, const TiledRun& run)
    : rows_(run.rows), dtype_(instructions[0].input().dtype) {
  Writer(*this, instructions, run).write();
}

void FusedMlpKernel::lower(Target& target) const {
  // Partial sums are as large as the weights. So a block with a short tile takes several tiles.
  const int64_t share = std::max(height_, sums_ > 0 ? 2 * kFewestTileRows : 0);
  const int64_t blocks = std::min(ceil_div(rows_, share), sums_ > 0 ? kMostBlocks : kMaxBlocks);
  const bool has_parts = blocks > 1 && sums_ > 0;
  const View parts = has_parts ? target.temporary({blocks, sums_}, dtype_) : View();

  KernelCall call = start_;
  call.add(rows_, sums_);
  add_labels(call, loss_, target);
  if (check_ != nullptr) add_reporter(call, check_->opcode, check_->origin, target);
  if (check_ == nullptr) call.add(std::array<int64_t, 3>{});  // an unused FaultReporter
  int outputs = 0;
  for (const auto& [operand, first_sum] : slots_) {
    const bool is_part = has_parts && first_sum >= 0;
    const View part = is_part ? parts.with(parts.layout.selected(1, first_sum)) : View();
    call.add_slot(is_part ? part : operand, dtype_);
    outputs += is_part ? 1 : 0;
  }
  call.blocks = blocks;
  target.launch(call);
  if (!has_parts) return;

  const ThreadGroups groups = groups_for(sums_, blocks, sums_, 1);
  KernelCall add("fused_mlp.cuh", "SumPartials", dtype_, outputs);
  add.add(parts.data(), blocks, sums_, groups);
  for (const auto& [operand, first_sum] : slots_) {
    if (first_sum >= 0) add.add(operand.view->data(), first_sum);
  }
  add.blocks = groups.blocks_for(sums_);
  target.launch(add);
}

}  // namespace wick::cuda
