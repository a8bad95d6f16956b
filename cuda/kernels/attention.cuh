// Attention whose scores never reach global memory: FlashAttention (Dao and others, 2022).
//
//   s = q k' + mask        p = softmax(s), row by row        y = p v        (' is the transpose)
//
// The scores s and the weights p are [queries, keys], far larger than q, k and v. With a launch for
// each matmul and for the softmax, matrices of that size cross the memory bus 13 times in a
// training step. Here a block owns a tile of queries, and visits the keys one tile at a time. Each
// tile of scores is computed in registers, used, and discarded.
//
// The catch is that softmax subtracts the maximum of a row before it takes exponentials, and that
// maximum is not known until the last tile. So the block uses the running maximum m, and rescales
// what it has accumulated whenever m grows. This is the *online softmax*. For each tile:
//
//   new m = max(m, the tile's scores)
//   l     = l e^(m - new m) + sum_j e^(s_j - new m)
//   y     = y e^(m - new m) + sum_j e^(s_j - new m) v_j
//
// At the end, y is divided by l. The code calls m `row_max` and l `row_sum`. Only those two numbers
// are saved for each query, and the backward pass recomputes each tile of p = e^(s - m) / l:
//
//   dp = dy v'      ds = p (dp - delta),   where delta = sum_j p_j dp_j = dy . y
//   dq = ds k       dk = ds' q       dv = p' dy
//
// dq sums over the keys, while dk and dv sum over the queries. So there are two launches: in one
// a block owns queries, and in the other it owns keys. No sum then needs an atomic.
#pragma once

#include "thread_groups.cuh"

namespace wick::cuda {

// A matmul whose result is one tile, computed by a whole block. The threads form a 16 x 16 square,
// and each holds Side x Side elements of the result as its register tile.
template <class T, int Side>
struct TileMatmul {
  static constexpr int kTile = kBlockSide * Side;
  static constexpr int kPitch = kTile + Side;  // padded against bank conflicts, and still aligned
  using RegisterTile = T[Side][Side];
  using Row = Packet<T, Side>[kPitch / Side];

  // Element d of line i is data[i * stride + d * step]. Lines from `count` on are zeros.
  struct Lines {
    const T* data;
    Int count;
    Int stride;
    Int step;
  };

  __device__ static int row(int u) { return threadIdx.x / kBlockSide * Side + u; }
  __device__ static int column(int v) { return threadIdx.x % kBlockSide * Side + v; }
  __device__ static ThreadGroups along_row() { return {kBlockSide, 1}; }

  // Calls visit(u, v) for each of this thread's elements.
  template <class Visit>
  __device__ static void for_each(Visit visit) {
#pragma unroll
    for (int e = 0; e < Side * Side; ++e) visit(e / Side, e % Side);
  }

  // sums[u][v] += the dot product of line row(u) of a and line column(v) of b. Each element is used
  // by 16 threads, so the block first copies a slice of both to shared memory.
  __device__ static void add(RegisterTile& sums, Lines a, Lines b, Int depth) {
    __shared__ Row slices[2][kBlockSide];
#pragma unroll 1
    for (Int first = 0; first < depth; first += kBlockSide) {
      __syncthreads();  // the previous slices have been read, and any tile behind `a` is written
      copy_slice(slices[0], a, first, depth);
      copy_slice(slices[1], b, first, depth);
      __syncthreads();
#pragma unroll 4
      for (int d = 0; d < kBlockSide; ++d) {
        const Packet<T, Side> x = slices[0][d][threadIdx.x / kBlockSide];
        const Packet<T, Side> w = slices[1][d][threadIdx.x % kBlockSide];
        for_each(
            [&](int u, int v) { sums[u][v] = multiply_add(x.lane[u], w.lane[v], sums[u][v]); });
      }
    }
  }

  // The same, where a is a tile that the threads hold in registers, as `values`.
  __device__ static void add(RegisterTile& sums, const RegisterTile& values, Lines b, Int depth) {
    __shared__ Row tile[kTile];
#pragma unroll
    for (int u = 0; u < Side; ++u) {
      Packet<T, Side> packet;
#pragma unroll
      for (int v = 0; v < Side; ++v) packet.lane[v] = values[u][v];
      tile[row(u)][threadIdx.x % kBlockSide] = packet;
    }
    add(sums, {tile[0][0].lane, kTile, kPitch, 1}, b, smaller(depth, kTile));
  }

  // Adjacent threads read along whichever dimension is contiguous, so the loads are coalesced.
  __device__ static void copy_slice(Row* slice, Lines from, Int first, Int depth) {
#pragma unroll
    for (int e = threadIdx.x; e < kBlockSide * kTile; e += kThreads) {
      const int i = from.step == 1 ? e / kBlockSide : e % kTile;
      const int d = from.step == 1 ? e % kBlockSide : e / kTile;
      const bool is_inside = i < from.count && first + d < depth;
      slice[d][i / Side].lane[i % Side] =
          is_inside ? from.data[i * from.stride + (first + d) * from.step] : 0;
    }
  }
};

// [heads, rows, features], contiguous.
template <class T>
struct Heads {
  T* data;
  Int rows;
  Int features;

  __device__ T* at(Int head, Int row) const { return data + (head * rows + row) * features; }
};

// A block's task is one tile of the result: some rows and some features of one head. So if a head
// has more features than a tile is wide, several tasks compute the same scores.
struct Task {
  Int head;
  Int row;
  Int feature;
};

// The parameters and the helpers that the kernels below share.
template <class T, class Mask, int Side, int Rank>
struct Attention {
  using Tile = TileMatmul<T, Side>;
  using RegisterTile = typename Tile::RegisterTile;
  static constexpr int kTile = Tile::kTile;

  Heads<T> q;  // already multiplied by the scale
  Heads<T> k;
  Heads<T> v;
  Heads<T> dy;
  Heads<T> results[2];  // y; dq; or dk and dv
  T* row_max;           // these four are [heads, queries]
  T* row_sum;
  T* delta;  // the sum of p dp over a query's keys
  const T* query_is_bad;
  const T* key_is_bad;  // [heads, keys]. Both are null without the opcode's `confines_nan`.
  const Mask* mask;     // or null
  Loop<Rank, 1> mask_heads;
  Int mask_strides[2];
  Int is_causal;
  Int tasks;
  Loop<3, 3> grid;  // maps a task's index to its Task

  template <class Visit>
  __device__ void for_each_task(Visit visit) const {
    for (Int t = blockIdx.x; t < tasks; t += gridDim.x) {
      visit(Task{grid.offset(0, t), grid.offset(1, t), grid.offset(2, t)});
    }
  }

  // One past the last key that the tile starting at `query` may see.
  __device__ Int end_of_keys(Int query) const {
    return is_causal ? smaller(query + kTile, k.rows) : k.rows;
  }

  // What the mask adds to a score: -inf if the score is hidden, or lies past the matrix's edge.
  __device__ T addend(Int head, Int query, Int key) const {
    if (query >= q.rows || key >= k.rows || (is_causal && key > query)) return lowest<T>();
    if (mask == nullptr) return 0;
    const T given =
        cast<T>(mask[mask_heads.offset(0, head) + query * mask_strides[0] + key * mask_strides[1]]);
    if constexpr (kIsSame<Mask, Bool>) return given != 0 ? 0 : lowest<T>();
    return given;
  }

  // sums += a b', for the tiles of a and b that start at those rows.
  __device__ static void add_dots(RegisterTile& sums, Int head, Heads<T> a, Int i, Heads<T> b,
                                  Int j) {
    Tile::add(sums, {a.at(head, i), a.rows - i, a.features, 1},
              {b.at(head, j), b.rows - j, b.features, 1}, a.features);
  }

  // sums += weights b, for the tile of b that starts at row j, and the task's features.
  __device__ static void add_weighted(RegisterTile& sums, const RegisterTile& weights, Task task,
                                      Heads<T> b, Int j) {
    Tile::add(sums, weights,
              {b.at(task.head, j) + task.feature, b.features - task.feature, 1, b.features},
              b.rows - j);
  }

  __device__ static void write(Heads<T> to, Task task, const RegisterTile& values) {
    const Int feature = task.feature + Tile::column(0);
#pragma unroll
    for (int u = 0; u < Side; ++u) {
      const Int row = task.row + Tile::row(u);
      if (row >= to.rows || feature >= to.features) continue;
      Lanes<T, Side> lanes;  // stored together, so that the store is coalesced
#pragma unroll
      for (int w = 0; w < Side; ++w) lanes.lane[w] = values[u][w];
      store(to.at(task.head, row) + feature, 1, smaller(Side, to.features - feature), lanes);
    }
  }

  // Recomputes one tile of the weights p, and sets ds = p (dp - delta), where dp = dy v'. Without
  // `subtracts`, ds is just p dp. With `ByKeys`, both tiles are transposed: their rows are keys.
  // A hidden score may be NaN, so its p and ds are set to 0 rather than computed.
  template <bool ByKeys>
  __device__ void find_gradients(RegisterTile& p, RegisterTile& ds, Task task, Int other,
                                 bool subtracts) const {
    Tile::for_each([&](int u, int w) { p[u][w] = ds[u][w] = 0; });
    add_dots(p, task.head, ByKeys ? k : q, task.row, ByKeys ? q : k, other);
    add_dots(ds, task.head, ByKeys ? v : dy, task.row, ByKeys ? dy : v, other);
    Tile::for_each([&](int u, int w) {
      const Int query = ByKeys ? other + Tile::column(w) : task.row + Tile::row(u);
      const Int key = ByKeys ? task.row + Tile::row(u) : other + Tile::column(w);
      const T added = addend(task.head, query, key);
      if (added == lowest<T>()) {
        p[u][w] = ds[u][w] = 0;
        return;
      }
      const Int i = task.head * q.rows + query;
      p[u][w] = scalar::exp(p[u][w] + added - row_max[i]) / row_sum[i];
      ds[u][w] =
          scalar::weigh(ds[u][w], p[u][w]) - scalar::weigh(subtracts ? delta[i] : 0, p[u][w]);
    });
  }
};

template <class T, class Mask, int Side, int Rank>
struct AttentionForward : Attention<T, Mask, Side, Rank> {
  using Tile = TileMatmul<T, Side>;

  __device__ void run() const {
    const auto& all = *this;
    const auto larger = [](T a, T b) { return scalar::maximum(a, b); };
    all.for_each_task([&](Task task) {
      typename Tile::RegisterTile y = {};
      T row_max[Side];
      T row_sum[Side] = {};  // over this thread's columns only, as are the next two
      T sees_nan[Side] = {};
      bool sees_key[Side] = {};
      for (T& each : row_max) each = lowest<T>();

      for (Int first = 0; first < all.end_of_keys(task.row); first += Tile::kTile) {
        typename Tile::RegisterTile s = {};
        all.add_dots(s, task.head, all.q, task.row, all.k, first);
#pragma unroll
        for (int u = 0; u < Side; ++u) {
          const Int query = task.row + Tile::row(u);
          T largest = row_max[u];
          bool is_hidden[Side];
#pragma unroll
          for (int w = 0; w < Side; ++w) {
            const Int key = first + Tile::column(w);
            const T added = all.addend(task.head, query, key);
            is_hidden[w] = added == lowest<T>();
            s[u][w] = is_hidden[w] ? added : s[u][w] + added;
            largest = larger(largest, s[u][w]);
            sees_key[u] |= !is_hidden[w];
            if (is_hidden[w] || all.key_is_bad == nullptr) continue;
            sees_nan[u] += all.query_is_bad[task.head * all.q.rows + query] +
                           all.key_is_bad[task.head * all.k.rows + key];
          }
          largest = Tile::along_row().all_reduce(largest, larger);
          const T shift = largest == lowest<T>() ? 0 : largest;  // -inf - -inf would be NaN
          const T rescale = scalar::exp(row_max[u] - shift);
          row_max[u] = largest;
          row_sum[u] *= rescale;
#pragma unroll
          for (int w = 0; w < Side; ++w) {
            s[u][w] = is_hidden[w] ? 0 : scalar::exp(s[u][w] - shift);
            row_sum[u] += s[u][w];
            y[u][w] *= rescale;
          }
        }
        all.add_weighted(y, s, task, all.v, first);
      }

#pragma unroll
      for (int u = 0; u < Side; ++u) {
        const T sum = Tile::along_row().sum(row_sum[u]);
        const bool is_nan = Tile::along_row().sum(sees_nan[u]) != 0;
        // A query that may see no key gives 0. One whose scores are all -inf gives 0 / 0.
        const bool is_blind = Tile::along_row().sum(sees_key[u] ? T{1} : T{0}) == 0;
        for (T& value : y[u]) value = is_nan ? highest<T>() * 0 : is_blind ? 0 : value / sum;
        const Int query = task.row + Tile::row(u);
        if (query >= all.q.rows || task.feature + Tile::column(0) > 0) continue;
        all.row_max[task.head * all.q.rows + query] = row_max[u];
        all.row_sum[task.head * all.q.rows + query] = sum;
      }
      all.write(all.results[0], task, y);
    });
  }
};

// `delta` arrives as dy . y. That equals sum_j p_j dp_j, unless y was set to NaN because the query
// saw a NaN. For such a query, this kernel computes the sum from the weights. Every other query
// keeps its dy . y: the two formulas round differently, and a NaN that a query does not see must
// not change even the last bit of its gradient.
template <class T, class Mask, int Side, int Rank>
struct AttentionDelta : Attention<T, Mask, Side, Rank> {
  using Tile = TileMatmul<T, Side>;

  __device__ void run() const {
    const auto& all = *this;
    all.for_each_task([&](Task task) {
      T* const delta = all.delta + task.head * all.q.rows + task.row;
      const Int queries = smaller(Tile::kTile, all.q.rows - task.row);
      const T mine = threadIdx.x < queries ? delta[threadIdx.x] : 0;
      if (whole_block().sum(mine - mine) == 0) return;  // all are finite

      T sums[Side] = {};
      for (Int first = 0; first < all.end_of_keys(task.row); first += Tile::kTile) {
        typename Tile::RegisterTile p, terms;
        all.template find_gradients<false>(p, terms, task, first, /*subtracts=*/false);
        Tile::for_each([&](int u, int w) { sums[u] += terms[u][w]; });
      }
#pragma unroll
      for (int u = 0; u < Side; ++u) {
        const T sum = Tile::along_row().sum(sums[u]);
        if (Tile::row(u) >= queries || Tile::column(0) > 0) continue;
        T& given = delta[Tile::row(u)];
        if (given - given != 0) given = sum;
      }
    });
  }
};

// dq = ds k. With `ByKeys`, dk = ds' q and dv = p' dy instead.
template <bool ByKeys, class T, class Mask, int Side, int Rank>
struct AttentionBackward : Attention<T, Mask, Side, Rank> {
  using Tile = TileMatmul<T, Side>;

  __device__ void run() const {
    const auto& all = *this;
    all.for_each_task([&](Task task) {
      typename Tile::RegisterTile sums[2] = {};
      const Int end = ByKeys ? all.q.rows : all.end_of_keys(task.row);
      for (Int first = ByKeys && all.is_causal ? task.row : 0; first < end; first += Tile::kTile) {
        typename Tile::RegisterTile p, ds;
        all.template find_gradients<ByKeys>(p, ds, task, first, /*subtracts=*/true);
        all.add_weighted(sums[0], ds, task, ByKeys ? all.q : all.k, first);
        if constexpr (ByKeys) all.add_weighted(sums[1], p, task, all.dy, first);
      }
      all.write(all.results[0], task, sums[0]);
      if constexpr (ByKeys) all.write(all.results[1], task, sums[1]);
    });
  }
};

}  // namespace wick::cuda
