// Lowering for matmuls: the choice between cuBLAS (lower/blas.cpp) and our own kernel, and the
// launch of our kernel. It takes integers, small matmuls, and whatever cuBLAS cannot do.
#include "launch.hpp"

namespace wick::cuda {
namespace {

// An operand of a matmul, broadcast to the batch shape of the result y.
View batched(const View& x, const View& y) {
  Dims shape = y.shape();
  for (const int64_t d : {shape.size() - 2, shape.size() - 1}) shape[d] = x.shape()[d];
  return x.with(x.layout.broadcast_to(shape));
}

// Along which dimension one vector load can fetch `side` elements of x. They must be contiguous,
// and every such packet must be aligned. The answer does not change the order of the sums.
const char* packets_for(const View& x, int64_t line_dim, int64_t depth_dim, int side) {
  const int64_t bytes = side * size_of(x.dtype);
  const auto packs_along = [&](int64_t dim) {
    for (int64_t d = 0; d < x.layout.rank(); ++d) {
      if (d != dim && x.shape()[d] > 1 && x.layout.strides[d] % side != 0) return false;
    }
    return x.layout.strides[dim] == 1 && bytes <= 16 &&
           reinterpret_cast<uintptr_t>(x.data()) % bytes == 0;
  };
  if (packs_along(depth_dim)) return "Packets::along_lines";
  const bool has_whole_packets = x.shape()[line_dim] % side == 0;
  return has_whole_packets && packs_along(line_dim) ? "Packets::across_lines" : "Packets::none";
}

void lower_to_our_kernel(Instruction instruction, const View& a, const View& b, const Gemm& gemm,
                         Target& target) {
  if (instruction.program == nullptr) instruction.compute = compute_type(a.dtype);
  const int64_t r = a.layout.rank() - 2;
  const Layout a_starts{a.shape().first(r), a.layout.strides.first(r)};
  const Layout b_starts{b.shape().first(r), b.layout.strides.first(r)};
  const StridedLoop batches(a_starts.shape, {&a_starts, &b_starts}, StridedLoop::Order::logical);

  const int side = is_floating(a.dtype) ? 4 : 1;  // other accumulators need too many registers
  const BlockTile tile = tile_for(gemm, side, b.layout.strides[r] == 1);
  const int64_t down = ceil_div(gemm.m, tile.height);
  const int64_t across = ceil_div(gemm.n, tile.width);
  const int64_t tiles = gemm.batches * down * across;

  KernelCall call("matmul.cuh", "Matmul", a.dtype, compute_type(a.dtype), side,
                  packets_for(a, r, r + 1, side), packets_for(b, r + 1, r, side), batches.rank);
  call.add(a.data(), gemm.m, a.layout.strides[r], a.layout.strides[r + 1]);
  call.add(b.data(), gemm.n, b.layout.strides[r + 1], b.layout.strides[r]);
  call.add(gemm.k, tiles);
  call.add_loop({gemm.batches, down, across}, {{1, 0, 0}, {0, tile.height, 0}, {0, 0, tile.width}});
  call.add_loop(batches, 2);
  call.add(tile);
  add_elementwise(call, instruction, {.is_epilogue = true});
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
  if (suits_blas(gemm) && lower_to_blas(instruction, a, b, gemm, target)) return;
  lower_to_our_kernel(instruction, a, b, gemm, target);
}

void multiply(const View& y, const View& a, const View& b, bool tf32, Target& target,
              const View* addend) {
  const std::array<Argument, 3> inputs = {a, b, addend != nullptr ? Argument(*addend) : Argument()};
  lower_matmul({.opcode = Opcode::matmul,
                .outputs = std::array{Argument(y)},
                .inputs = std::span(inputs).first(addend != nullptr ? 3 : 2),
                .program = addend != nullptr ? &Program::cached<2>(std::plus()) : nullptr,
                .compute = compute_type(y.dtype),
                .tf32 = tf32},
               target);
}

}  // namespace wick::cuda
