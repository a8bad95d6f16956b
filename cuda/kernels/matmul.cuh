// A matmul with any Program as its *epilogue*: the elementwise work, such as a bias and an
// activation, that is applied to each output before it is stored. This kernel is for integers, and
// for matmuls too small to fill a GPU, where cuBLAS takes several launches or leaves cores idle.
//
// The obvious kernel gives each thread one output, for which it reads a row of a and a column of b.
// That is slow in two ways:
//
//   It loads two numbers for each multiply-add, and a GPU can do far more arithmetic than loads. So
//   a thread computes 4 x 4 outputs and keeps their sums in registers: a *register tile*. One step
//   along k loads 4 numbers of a and 4 of b, and adds their outer product to the tile. Four steps
//   load 16 + 16 numbers, four to an instruction, for 64 multiply-adds.
//
//   A small matmul has few register tiles, and each spends most of its time waiting for memory:
//   [32, 256] by [256, 64] has 128, on a GPU with room for 270,000 threads. So a thread group
//   (thread_groups.cuh) shares each register tile, which is called *split-k*. Each member sums a
//   share of the steps along k, and the partial sums are added in shared memory, in a fixed order.
//
// The register tiles of one block form a rectangle, the *block tile*, so they read the same few
// rows of a and columns of b. A large matmul would stage those in shared memory. Here the cache
// fetches each of them once, and the loop over k needs no barrier.
#pragma once

#include "elementwise.cuh"
#include "thread_groups.cuh"

namespace wick::cuda {

// One operand, as *lines* that run along k: the rows of a, or the columns of b. Elements are stored
// as S and accumulated as P.
template <class S, class P, int Side, Packets Loads>
struct Lines {
  const S* data;
  Int count;
  Int stride;  // from one line to the next
  Int step;    // along a line

  // A register tile may extend past the edge of the matrix. It then repeats the last line, and the
  // sums that come of that are never stored.
  __device__ const S* line(Int start, Int index) const {
    return data + start + smaller(index, count - 1) * stride;
  }

  // x[i][d] is element `depth + d` of line `first + i`.
  __device__ void fetch(P (&x)[Side][Side], Int start, Int first, Int depth) const {
    using Loaded = Packet<S, Side>;
#pragma unroll
    for (int u = 0; u < Side; ++u) {
      if constexpr (Loads == Packets::across_lines) {
        const S* from = data + start + smaller(first, count - Side) + (depth + u) * step;
        const Loaded packet = *reinterpret_cast<const Loaded*>(from);
#pragma unroll
        for (int i = 0; i < Side; ++i) x[i][u] = cast<P>(packet.lane[i]);
      } else if constexpr (Loads == Packets::along_lines) {
        const Loaded packet = *reinterpret_cast<const Loaded*>(line(start, first + u) + depth);
#pragma unroll
        for (int d = 0; d < Side; ++d) x[u][d] = cast<P>(packet.lane[d]);
      } else {
#pragma unroll
        for (int d = 0; d < Side; ++d) x[u][d] = at(start, first + u, depth + d);
      }
    }
  }

  __device__ P at(Int start, Int index, Int depth) const {
    return cast<P>(line(start, index)[depth * step]);
  }
};

// The arguments from Formula on are the epilogue's.
template <class S, class P, int Side, Packets ALoads, Packets BLoads, int BatchRank, class Formula,
          class T, int Width, int Rank, class... Stored>
struct Matmul {
  static_assert(Width == 1);
  using RegisterTile = P[Side][Side];

  Lines<S, P, Side, ALoads> a;
  Lines<S, P, Side, BLoads> b;
  Int k;
  Int tiles;
  Loop<3, 3> grid;  // maps a block tile's index to its batch, top row and left column
  Loop<BatchRank, 2> batches;
  ThreadGroups groups;
  int height;  // of a block tile, in outputs; height and width are powers of two
  int width;
  Elementwise<Formula, T, Width, Rank, Stored...> epilogue;

  __device__ void run() const {
    // Shared memory is interleaved over 32 *banks*, and lanes that read different words of one bank
    // are served one after another: a *bank conflict*. Rows of 256 elements would all start in the
    // same bank. With one element of padding, each row starts in a different bank.
    __shared__ P partial_sums[Side * Side][kThreads + 1];
    const int across = width / Side;

    for (Int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      const Int batch = grid.offset(0, tile);
      const Int top = grid.offset(1, tile);
      const Int left = grid.offset(2, tile);

      RegisterTile sums = {};
      accumulate(sums, batch, top + div_pow2(groups.group(), across) * Side,
                 left + mod_pow2(groups.group(), across) * Side);
#pragma unroll
      for (int e = 0; e < Side * Side; ++e) partial_sums[e][threadIdx.x] = sums[e / Side][e % Side];
      __syncthreads();  // every member has written its partial sums

      // Now adjacent threads take adjacent outputs, so that the stores are coalesced.
      for (int e = threadIdx.x; e < height * width; e += kThreads) {
        const int i = div_pow2(e, width);
        const int j = mod_pow2(e, width);
        if (top + i >= a.count || left + j >= b.count) continue;
        const P* partials = partial_sums[i % Side * Side + j % Side];
        const int leader = groups.leader_of(i / Side * across + j / Side);
        P sum = partials[leader];
        for (int member = 1; member < groups.size; ++member) {
          sum = scalar::add(sum, partials[leader + member * groups.spacing]);
        }
        epilogue.apply((batch * a.count + top + i) * b.count + left + j, convert<T>(sum));
      }
      __syncthreads();  // before the next block tile overwrites the partial sums
    }
  }

  __device__ void accumulate(RegisterTile& sums, Int batch, Int row, Int column) const {
    const Int a_start = batches.offset(0, batch);
    const Int b_start = batches.offset(1, batch);
    const Int whole = k - k % Side;
    // Unrolled, so that the next iteration's loads are in flight during this one's arithmetic.
#pragma unroll(Side == 1 ? 1 : 2)
    for (Int depth = groups.member() * Side; depth < whole; depth += groups.size * Side) {
      RegisterTile x;
      RegisterTile w;
      a.fetch(x, a_start, row, depth);
      b.fetch(w, b_start, column, depth);
#pragma unroll
      for (int d = 0; d < Side; ++d) {
        add_outer(sums, [&](int i) { return x[i][d]; }, [&](int j) { return w[j][d]; });
      }
    }
    // The last few steps, where k is not a multiple of Side.
#pragma unroll 1
    for (Int depth = whole + groups.member(); depth < k; depth += groups.size) {
      add_outer(
          sums, [&](int i) { return a.at(a_start, row + i, depth); },
          [&](int j) { return b.at(b_start, column + j, depth); });
    }
  }

  // One step along k adds an outer product: sums[i][j] += x(i) w(j).
  template <class X, class W>
  __device__ static void add_outer(RegisterTile& sums, X x, W w) {
#pragma unroll
    for (int i = 0; i < Side; ++i) {
#pragma unroll
      for (int j = 0; j < Side; ++j) sums[i][j] = multiply_add(x(i), w(j), sums[i][j]);
    }
  }
};

}  // namespace wick::cuda
