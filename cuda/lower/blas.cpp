// Lowering a matmul to cuBLAS, with our own kernels around it where they are needed:
//
//   copies of operands that cuBLAS cannot read -> cuBLAS: a b + c -> the rest of the epilogue
//
// cuBLAS has activations of its own, but its GELU is an approximation and its ReLU is reported to
// turn NaN into 0. So the only part of an epilogue that cuBLAS is given is the addend c.
//
// That addition matters for 16-bit floats. cuBLAS accumulates in float32 and rounds as it stores.
// In float16, a b = 69904 would be stored as infinity, even if a bias of -20000 would bring it back
// into range. So where cuBLAS cannot add c itself, it gets float32 copies of a and b, and stores
// the result in float32.
#include <algorithm>

#include "launch.hpp"

namespace wick::cuda {
namespace {

bool has_usable_address(const View& x, const Target& target) {
  return reinterpret_cast<uintptr_t>(x.data()) % kGemmAlignment == 0 && !target.moves(*x.storage);
}

// An operand as cuBLAS will see it: in place if possible, or else as a contiguous copy in `dtype`.
class BlasOperand {
 public:
  BlasOperand(const View& x, DType dtype, bool must_pack) : x_(x), dtype_(dtype) {
    const auto in_place = as_blas_matrix(x.layout, dtype);
    packs_ = must_pack || !in_place || x.dtype != dtype;
    matrix = packs_ ? *as_blas_matrix(Layout::contiguous(x.shape()), dtype) : *in_place;
  }

  // If x is copied only because its address is unusable, the copy keeps x's strides. So the
  // algorithm, and with it the rounding, does not depend on where x happens to lie.
  View fetch(Target& target) const {
    if (packs_) {
      View packed = target.temporary(x_.shape(), dtype_);
      copy(packed, x_, target);
      return packed;
    }
    if (has_usable_address(x_, target)) return x_;
    const auto [begin, end] = x_.layout.extent();
    return target.fixed_copy(x_.with({{end - begin}, {1}, begin}))
        .with({x_.shape(), x_.layout.strides, 0});
  }

  BlasMatrix matrix;

 private:
  View x_;
  DType dtype_;
  bool packs_;
};

int uses_of(int step, const Program& program) {
  auto uses = static_cast<int>(std::ranges::count(program.outputs(), step));
  for (const Step& user : program.steps()) {
    const auto arguments = std::span(user.args).first(info(user.op).arity);
    uses += static_cast<int>(std::ranges::count(arguments, step));
  }
  return uses;
}

// The epilogue's input 0 is a b, and its input i is the instruction's input i + 1. If the only use
// of a b is to add a tensor to it, this returns that tensor's index among the epilogue's inputs.
std::optional<int> find_addend(const Instruction& instruction) {
  const Program* program = instruction.program;
  if (program == nullptr || uses_of(0, *program) != 1) return std::nullopt;
  for (const Step& step : program->steps()) {
    const auto [first, second] = std::minmax(step.args[0], step.args[1]);
    if (step.op == ScalarOp::add && first == 0 && second < program->inputs() &&
        instruction.inputs[second + 1].view != nullptr) {
      return second;
    }
  }
  return std::nullopt;
}

// Runs the epilogue on a result that is already in memory. If cuBLAS has added the addend, the
// epilogue gets -0 in its place, since x + -0 is x for every x.
void finish(const Instruction& instruction, const View& result, std::optional<int> added,
            Target& target) {
  static const Scalar kNothing = -0.0;
  std::array<Argument, Program::kMaxInputs> inputs = {result};
  std::ranges::copy(instruction.inputs.subspan(2), inputs.begin() + 1);
  if (added) inputs[*added] = kNothing;
  lower_elementwise({Opcode::elementwise, instruction.outputs,
                     std::span(inputs.data(), instruction.inputs.size() - 1), instruction.program,
                     instruction.compute},
                    target);
}

// One way of asking cuBLAS for the matmul.
struct Variant {
  Gemm::Addend addend;
  bool packs_broadcasts;  // whether a matrix that the whole batch shares is copied for each
  DType dtype;            // in which cuBLAS reads the operands and stores the result
};

class BlasMatmul {
 public:
  BlasMatmul(const Instruction& instruction, const View& a, const View& b, const Gemm& gemm,
             Target& target)
      : instruction_(instruction), a_(a), b_(b), gemm_(gemm), target_(target) {}

  bool lower() const {
    for (const bool packs_broadcasts : {false, true}) {
      for (const auto addend : {Gemm::Addend::bias, Gemm::Addend::matrix}) {
        if (suits(addend) && attempt({addend, packs_broadcasts, gemm_.dtype})) return true;
      }
      const DType unrounded = would_round_early() ? DType::float32 : gemm_.dtype;
      if (attempt({Gemm::Addend::none, packs_broadcasts, unrounded})) return true;
    }
    return false;
  }

 private:
  const View& addend() const { return instruction_.input(*addend_ + 1); }
  bool only_adds() const {
    return instruction_.program->steps().size() == 3 && instruction_.outputs.size() == 1;
  }

  // Whether storing a b alone would round it to 16 bits before the addend is added.
  bool would_round_early() const { return addend_ && size_of(gemm_.dtype) == 2; }

  bool suits(Gemm::Addend how) const {
    // `finish` gets -0 for an addend that cuBLAS has added, so the epilogue must not need it again,
    // as that of `addmm(c, a, b) * c` does.
    if (!addend_ || uses_of(*addend_, *instruction_.program) != 1) return false;
    const View& c = addend();
    if (c.dtype != gemm_.dtype) return false;

    // Unless rounding requires it, cuBLAS adds c only if that saves a launch: there must be no
    // epilogue left to run, and c must need no copy.
    const bool is_whole_job = only_adds() && instruction_.compute == gemm_.dtype;
    if (!would_round_early() && !is_whole_job) return false;
    if (how == Gemm::Addend::matrix) return would_round_early() || is_row_major(broadcast_addend());
    // Before CUDA 12.8 Update 1, a bias may be added wrongly to a single row or column.
    return c.layout.numel() == gemm_.n && gemm_.m > 1 && gemm_.n > 1 &&
           c.shape().back() == gemm_.n && is_floating(gemm_.dtype);
  }

  View broadcast_addend() const {
    return addend().with(addend().layout.broadcast_to(instruction_.output().shape()));
  }
  bool is_row_major(const View& x) const {
    const auto matrix = as_blas_matrix(x.layout, gemm_.dtype);
    return matrix && !matrix->transposed;
  }

  BlasOperand operand(const View& x, Variant variant, bool must_pack = false) const {
    const auto matrix = as_blas_matrix(x.layout, gemm_.dtype);
    const bool is_shared = gemm_.batches > 1 && matrix && matrix->batch_stride == 0;
    return {x, variant.dtype, must_pack || (variant.packs_broadcasts && is_shared)};
  }

  std::optional<BlasOperand> addend_operand(Variant variant) const {
    if (variant.addend == Gemm::Addend::none) return std::nullopt;
    if (variant.addend == Gemm::Addend::matrix) {
      return operand(broadcast_addend(), variant, !is_row_major(broadcast_addend()));
    }
    const Layout& bias = addend().layout;
    const View row = addend().with({{1, gemm_.n}, {0, bias.strides.back()}, bias.offset});
    return BlasOperand(row, gemm_.dtype, !is_row_major(row));
  }

  // A long batch is cut into pieces. Each piece starts at a multiple of 16 matrices, which keeps
  // its address aligned.
  static Gemm piece(Gemm whole, int64_t first) {
    whole.batches = std::min(kMaxGemmBatches, whole.batches - first);
    return whole;
  }

  // Returns false if cuBLAS has no algorithm for this variant.
  bool attempt(Variant variant) const {
    const BlasOperand a = operand(a_, variant);
    const BlasOperand b = operand(b_, variant);
    const std::optional<BlasOperand> c = addend_operand(variant);
    Gemm gemm = gemm_;
    gemm.dtype = variant.dtype;
    gemm.tf32 |= variant.dtype != gemm_.dtype;  // TF32 holds any 16-bit float exactly
    gemm.a = a.matrix;
    gemm.b = b.matrix;
    gemm.addend = variant.addend;
    if (c && variant.addend == Gemm::Addend::matrix) gemm.c = c->matrix;
    const int64_t last = (gemm.batches - 1) / kMaxGemmBatches * kMaxGemmBatches;
    if (!target_.has_algorithm(piece(gemm, 0))) return false;
    if (last > 0 && !target_.has_algorithm(piece(gemm, last))) return false;

    const View& y = instruction_.output();
    const View left = a.fetch(target_);
    const View right = b.fetch(target_);
    const View added = c ? c->fetch(target_) : View();
    const bool is_direct = y.dtype == variant.dtype && has_usable_address(y, target_);
    const View result = is_direct ? y : target_.temporary(y.shape(), variant.dtype);
    for (int64_t first = 0; first < gemm.batches; first += kMaxGemmBatches) {
      const int64_t skip = first * size_of(variant.dtype);
      const GemmCall call{.gemm = piece(gemm, first),
                          .y = result.data() + skip * gemm.m * gemm.n,
                          .a = left.data() + skip * gemm.a.batch_stride,
                          .b = right.data() + skip * gemm.b.batch_stride,
                          .c = c ? added.data() + skip * gemm.c.batch_stride : nullptr};
      // A matmul's output is never an input, so it is safe to start again with the next algorithm.
      if (!target_.launch(call)) return attempt(variant);
    }

    if (instruction_.program != nullptr && !(c && only_adds())) {
      finish(instruction_, result, c ? addend_ : std::nullopt, target_);
    } else if (result.storage != y.storage) {
      copy(y, result, target_);
    }
    return true;
  }

  const Instruction& instruction_;
  const View& a_;
  const View& b_;
  const Gemm& gemm_;
  Target& target_;
  std::optional<int> addend_ = find_addend(instruction_);
};

}  // namespace

bool lower_to_blas(const Instruction& instruction, const View& a, const View& b, const Gemm& gemm,
                   Target& target) {
  return BlasMatmul(instruction, a, b, gemm, target).lower();
}

}  // namespace wick::cuda
