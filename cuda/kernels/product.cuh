// A matrix multiplication with any Program as its epilogue: for products too small to fill a GPU,
// where cuBLAS takes several launches or leaves most cores idle, and for integers.
//
// The obvious kernel gives each thread one output, and lets it read a row of a and a column of b.
// That is slow in two ways:
//
//   It loads two numbers for each multiply-add, and loads are scarcer than arithmetic. So a thread
//   takes a patch of 4 x 4 outputs and keeps their sums in registers (a "register tile"). Four
//   steps along k then load 16 + 16 numbers, four to an instruction, for 64 multiply-adds.
//
//   A small product has few patches, and each is a long wait on memory: [128, 784] by [784, 256]
//   has 2,048, on a GPU with room for 270,000 threads. So a team shares each patch (teams.cuh). Its
//   members take turns along k, and their sums are added up in shared memory, in a fixed order.
//
// The patches of a block form a rectangle, or tile, so that they read the same few rows and
// columns. The cache then fetches each of those once, and the loop over k needs no barrier.
#pragma once

#include "elementwise.cuh"
#include "teams.cuh"

namespace wick::cuda {

// The rows of a, or the columns of b. They are stored as S and summed as P.
template <class S, class P, int Side, Packets Way>
struct Lines {
  const S* data;
  Int count;
  Int stride;  // from one line to the next
  Int step;    // along a line

  // A patch may hang over the edge. It then repeats the last line, and those sums are not stored.
  __device__ const S* line(Int start, Int index) const {
    return data + start + smaller(index, count - 1) * stride;
  }

  // x[i][d] is element `depth + d` of line `first + i`.
  __device__ void fetch(P (&x)[Side][Side], Int start, Int first, Int depth) const {
    using Loaded = Packet<S, Side>;
#pragma unroll
    for (int u = 0; u < Side; ++u) {
      if constexpr (Way == Packets::across_lines) {
        const S* from = data + start + smaller(first, count - Side) + (depth + u) * step;
        const Loaded packet = *reinterpret_cast<const Loaded*>(from);
#pragma unroll
        for (int i = 0; i < Side; ++i) x[i][u] = cast<P>(packet.lane[i]);
      } else if constexpr (Way == Packets::along_lines) {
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
template <class S, class P, int Side, Packets AWay, Packets BWay, int BatchRank, class Formula,
          class T, int Width, int Rank, class... Stored>
struct Product {
  static_assert(Width == 1);
  using Patch = P[Side][Side];

  Lines<S, P, Side, AWay> a;
  Lines<S, P, Side, BWay> b;
  Int k;
  Int tiles;
  Loop<3, 3> grid;  // takes a tile's number to its batch, its top row and its left column
  Loop<BatchRank, 2> batches;
  Teams teams;
  int height;  // of a tile, in outputs; both are powers of two
  int width;
  Elementwise<Formula, T, Width, Rank, Stored...> epilogue;

  __device__ void run() const {
    // Shared memory is dealt out among 32 banks, and reads from one bank take turns. Rows of 256
    // would all start in the same bank; one element more, and they can be read side by side.
    __shared__ P partial[Side * Side][kThreads + 1];
    const int across = width / Side;

    for (Int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
      const Int batch = grid.offset(0, tile);
      const Int top = grid.offset(1, tile);
      const Int left = grid.offset(2, tile);

      Patch sums = {};
      add_my_share(sums, batch, top + over(teams.team(), across) * Side,
                   left + modulo(teams.team(), across) * Side);
#pragma unroll
      for (int e = 0; e < Side * Side; ++e) partial[e][threadIdx.x] = sums[e / Side][e % Side];
      __syncthreads();  // every member's share has arrived

      // Now neighbouring threads take neighbouring outputs, so that they store in stretches.
      for (int e = threadIdx.x; e < height * width; e += kThreads) {
        const int i = over(e, width);
        const int j = modulo(e, width);
        if (top + i >= a.count || left + j >= b.count) continue;
        const P* shares = partial[i % Side * Side + j % Side];
        const int leader = teams.leader_of(i / Side * across + j / Side);
        P sum = shares[leader];
        for (int member = 1; member < teams.size; ++member) {
          sum = scalar::add(sum, shares[leader + member * teams.spacing]);
        }
        epilogue.apply((batch * a.count + top + i) * b.count + left + j, convert<T>(sum));
      }
      __syncthreads();  // before the next tile's shares replace these
    }
  }

  __device__ void add_my_share(Patch& sums, Int batch, Int row, Int column) const {
    const Int a_start = batches.offset(0, batch);
    const Int b_start = batches.offset(1, batch);
    const Int whole = k - k % Side;
    // Unrolled, so that the loads of the next turn are on their way during this one.
#pragma unroll(Side == 1 ? 1 : 2)
    for (Int depth = teams.member() * Side; depth < whole; depth += teams.size * Side) {
      Patch x;
      Patch w;
      a.fetch(x, a_start, row, depth);
      b.fetch(w, b_start, column, depth);
#pragma unroll
      for (int d = 0; d < Side; ++d) {
        add_outer(sums, [&](int i) { return x[i][d]; }, [&](int j) { return w[j][d]; });
      }
    }
    // The last few steps, where k is not a multiple of Side.
#pragma unroll 1
    for (Int depth = whole + teams.member(); depth < k; depth += teams.size) {
      add_outer(
          sums, [&](int i) { return a.at(a_start, row + i, depth); },
          [&](int j) { return b.at(b_start, column + j, depth); });
    }
  }

  // One step along k: sums[i][j] += x(i) w(j).
  template <class X, class W>
  __device__ static void add_outer(Patch& sums, X x, W w) {
#pragma unroll
    for (int i = 0; i < Side; ++i) {
#pragma unroll
      for (int j = 0; j < Side; ++j) sums[i][j] = multiply_add(x(i), w(j), sums[i][j]);
    }
  }
};

}  // namespace wick::cuda
