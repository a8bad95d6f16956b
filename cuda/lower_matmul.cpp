// Lowering for matrix products. There are three ways, tried in this order:
//
//   cuBLAS alone             no epilogue, or one that only adds a bias or a matrix
//   cuBLAS, then one kernel  any other epilogue, run in place on the product
//   our kernel alone         integers, small products, and whatever cuBLAS has no algorithm for
//
// cuBLAS has activations of its own, but its GELU is an approximation and its ReLU is reported to
// turn NaN into 0. A bias and an activation therefore take the second way or the third.
#include <algorithm>

#include "launch.hpp"

namespace wick::cuda {
namespace {

void copy(const View& to, const View& from, Target& target) {
  const std::array<Argument, 1> outputs = {to};
  const std::array<Argument, 1> inputs = {from};
  lower_elementwise(
      {Opcode::elementwise, outputs, inputs, &Program::identity(), compute_type(to.dtype)}, target);
}

// An operand of a product, broadcast to that product's batch shape.
View batched(const View& x, const View& y) {
  Dims shape = y.shape();
  for (const int64_t d : {shape.size() - 2, shape.size() - 1}) shape[d] = x.shape()[d];
  return x.with(x.layout.broadcast_to(shape));
}

bool has_usable_address(const View& x, const Target& target) {
  return reinterpret_cast<uintptr_t>(x.data()) % kGemmAlignment == 0 && !target.moves(*x.storage);
}

// `x`, or a copy where cuBLAS can take it. A copy made only for its address keeps x's strides, so
// that the algorithm, and with it the rounding, does not depend on where x happens to lie.
View for_blas(const View& x, bool has_usable_strides, Target& target) {
  if (!has_usable_strides) {
    View packed = target.temporary(x.shape(), x.dtype);
    copy(packed, x, target);
    return packed;
  }
  if (has_usable_address(x, target)) return x;
  const auto [begin, end] = x.layout.extent();
  const View moved = target.temporary({end - begin}, x.dtype);
  copy(moved, x.with({moved.shape(), moved.layout.strides, begin}), target);
  return moved.with({x.shape(), x.layout.strides, 0});
}

// If the epilogue is `product + c` for a c that cuBLAS can add, `gemm` with that addition.
std::optional<Gemm> with_addend(Gemm gemm, const Instruction& instruction) {
  const Program* program = instruction.program;
  if (program == nullptr || program->inputs() != 2 || program->steps().size() != 3 ||
      instruction.outputs.size() != 1 || instruction.compute != compute_type(gemm.dtype)) {
    return std::nullopt;
  }
  const Step& sum = program->steps()[program->outputs()[0]];
  const View* c = instruction.inputs[2].view;
  if (sum.op != ScalarOp::add || sum.args[0] == sum.args[1] || c == nullptr ||
      c->dtype != gemm.dtype) {
    return std::nullopt;
  }

  if (c->layout.numel() == gemm.n && c->layout.rank() > 0 && c->shape().back() == gemm.n &&
      c->layout.is_contiguous() && is_floating(gemm.dtype)) {
    gemm.addend = Gemm::Addend::bias;
    return gemm;
  }
  const auto matrix = as_blas_matrix(c->layout.broadcast_to(instruction.output().shape()));
  if (!matrix || matrix->transposed) return std::nullopt;
  gemm.addend = Gemm::Addend::matrix;
  gemm.c = *matrix;
  return gemm;
}

// Runs the epilogue on a product that is already in memory.
void finish(const Instruction& instruction, const View& product, Target& target) {
  std::array<Argument, Program::kMaxInputs> inputs = {product};
  std::ranges::copy(instruction.inputs.subspan(2), inputs.begin() + 1);
  lower_elementwise({Opcode::elementwise, instruction.outputs,
                     std::span(inputs.data(), instruction.inputs.size() - 1), instruction.program,
                     instruction.compute},
                    target);
}

// Returns false, having launched nothing, if cuBLAS cannot do it.
bool lower_to_blas(const Instruction& instruction, View a, View b, Gemm gemm, Target& target) {
  const auto a_matrix = as_blas_matrix(a.layout);
  const auto b_matrix = as_blas_matrix(b.layout);
  gemm.a = a_matrix ? *a_matrix : *as_blas_matrix(Layout::contiguous(a.shape()));
  gemm.b = b_matrix ? *b_matrix : *as_blas_matrix(Layout::contiguous(b.shape()));

  // A long batch is cut into pieces. Each starts a multiple of 16 matrices in, so is aligned.
  const int64_t batches = gemm.batches;
  const auto piece = [&](Gemm whole, int64_t first) {
    whole.batches = std::min(kMaxGemmBatches, batches - first);
    return whole;
  };
  const auto is_supported = [&](const Gemm& whole) {
    const int64_t last = (batches - 1) / kMaxGemmBatches * kMaxGemmBatches;
    return target.workspace_for(piece(whole, 0)) &&
           (last == 0 || target.workspace_for(piece(whole, last)));
  };
  if (const auto fused = with_addend(gemm, instruction); fused && is_supported(*fused)) {
    gemm = *fused;
  } else if (!is_supported(gemm)) {
    return false;
  }

  const View& y = instruction.output();
  const bool adds = gemm.addend != Gemm::Addend::none;
  a = for_blas(a, a_matrix.has_value(), target);
  b = for_blas(b, b_matrix.has_value(), target);
  const View c = adds ? for_blas(instruction.input(2), true, target) : View();
  const View product = has_usable_address(y, target) ? y : target.temporary(y.shape(), y.dtype);

  for (int64_t first = 0; first < batches; first += kMaxGemmBatches) {
    const int64_t skip = first * size_of(y.dtype);
    const int64_t workspace_bytes = *target.workspace_for(piece(gemm, first));
    const auto workspace = workspace_bytes > 0 ? target.scratch(workspace_bytes) : nullptr;
    target.launch(GemmCall{.gemm = piece(gemm, first),
                           .y = product.data() + skip * gemm.m * gemm.n,
                           .a = a.data() + skip * gemm.a.batch_stride,
                           .b = b.data() + skip * gemm.b.batch_stride,
                           .c = adds ? c.data() + skip * gemm.c.batch_stride : nullptr,
                           .workspace = workspace ? workspace->memory() : nullptr});
  }

  if (instruction.program != nullptr && !adds) {
    finish(instruction, product, target);
  } else if (product.storage != y.storage) {
    copy(y, product, target);
  }
  return true;
}

void lower_to_our_kernel(Instruction instruction, const View& a, const View& b, const Gemm& gemm,
                         Target& target) {
  if (instruction.program == nullptr) instruction.compute = compute_type(a.dtype);
  const int64_t r = a.layout.rank() - 2;
  const Layout a_starts{a.shape().first(r), a.layout.strides.first(r)};
  const Layout b_starts{b.shape().first(r), b.layout.strides.first(r)};
  const StridedLoop batches(a_starts.shape, {&a_starts, &b_starts}, StridedLoop::Order::logical);
  const int64_t tiles =
      gemm.batches * ceil_div(gemm.m, kProductTile) * ceil_div(gemm.n, kProductTile);

  KernelCall call("product.cuh", "Product", a.dtype, compute_type(a.dtype), batches.rank);
  call.add(a.data(), gemm.m, a.layout.strides[r], a.layout.strides[r + 1]);
  call.add(b.data(), gemm.n, b.layout.strides[r + 1], b.layout.strides[r]);
  call.add(gemm.k, tiles);
  call.add_loop(batches, 2);
  add_elementwise(call, instruction, true);
  call.blocks = blocks_for(tiles, 1);
  target.launch(call);
}

}  // namespace

void lower_matmul(const Instruction& instruction, Target& target) {
  const View& y = instruction.output();
  const View a = batched(instruction.input(0), y);
  const View b = batched(instruction.input(1), y);
  const int64_t r = y.layout.rank() - 2;
  const Gemm gemm{.dtype = y.dtype,
                  .tf32 = instruction.tf32 && y.dtype == DType::float32,
                  .batches = y.shape().first(r).product(),
                  .m = y.shape()[r],
                  .n = y.shape()[r + 1],
                  .k = a.shape().back()};
  if (suits_blas(gemm.dtype, gemm.batches, gemm.m, gemm.n, gemm.k) &&
      lower_to_blas(instruction, a, b, gemm, target)) {
    return;
  }
  lower_to_our_kernel(instruction, a, b, gemm, target);
}

}  // namespace wick::cuda
