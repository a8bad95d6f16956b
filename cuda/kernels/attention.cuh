// Attention whose scores never leave the chip: FlashAttention (Dao and others, 2022).
//
// The scores, [queries, keys], are far larger than q, k and v. With a launch for each matmul and
// for the softmax, they cross memory 13 times in a training step. Here a block owns a tile of
// queries, and takes the keys a tile at a time. Each tile of scores is made in registers, used, and
// dropped.
//
// The catch is that softmax needs a row's largest score, `top`, before it can start. So the block
// works with the largest so far. When a larger one comes, all that has been summed is too large by
// e^(new top - old top), and is scaled down by that. This is the *online softmax*.
//
// The backward pass makes each tile again. dq sums over the keys, and dk and dv over the queries,
// so they have a kernel each, whose blocks own queries or keys. No sum then needs an atomic.
#pragma once

#include "teams.cuh"

namespace wick::cuda {

// The threads form a square, and each has Side x Side elements of a tile in registers.
template <class T, int Side>
struct TileMatmul {
  static constexpr int kTile = kSquare * Side;
  static constexpr int kPitch = kTile + Side;  // rows start in other banks, and stay aligned
  using Patch = T[Side][Side];
  using Row = Packet<T, Side>[kPitch / Side];

  // Element d of line i is data[i * stride + d * step]. Lines from `count` on are zeros.
  struct Lines {
    const T* data;
    Int count;
    Int stride;
    Int step;
  };

  __device__ static int row(int u) { return threadIdx.x / kSquare * Side + u; }
  __device__ static int column(int v) { return threadIdx.x % kSquare * Side + v; }
  __device__ static Teams along_row() { return {kSquare, 1}; }

  // Calls visit(u, v) for each of this thread's elements.
  template <class Visit>
  __device__ static void for_each(Visit visit) {
#pragma unroll
    for (int e = 0; e < Side * Side; ++e) visit(e / Side, e % Side);
  }

  // sums[u][v] += the dot product of line row(u) of a and line column(v) of b. Each element is used
  // by 16 threads, so the block first copies a slice of both to shared memory.
  __device__ static void add(Patch& sums, Lines a, Lines b, Int depth) {
    __shared__ Row slices[2][kSquare];
#pragma unroll 1
    for (Int first = 0; first < depth; first += kSquare) {
      __syncthreads();  // the last slices have been used, and a tile that `a` points to is complete
      copy_slice(slices[0], a, first, depth);
      copy_slice(slices[1], b, first, depth);
      __syncthreads();
#pragma unroll 4
      for (int d = 0; d < kSquare; ++d) {
        const Packet<T, Side> x = slices[0][d][threadIdx.x / kSquare];
        const Packet<T, Side> w = slices[1][d][threadIdx.x % kSquare];
        for_each(
            [&](int u, int v) { sums[u][v] = multiply_add(x.lane[u], w.lane[v], sums[u][v]); });
      }
    }
  }

  // The same, where a is the tile that the threads hold as `values`.
  __device__ static void add(Patch& sums, const Patch& values, Lines b, Int depth) {
    __shared__ Row tile[kTile];
#pragma unroll
    for (int u = 0; u < Side; ++u) {
      Packet<T, Side> packet;
#pragma unroll
      for (int v = 0; v < Side; ++v) packet.lane[v] = values[u][v];
      tile[row(u)][threadIdx.x % kSquare] = packet;
    }
    add(sums, {tile[0][0].lane, kTile, kPitch, 1}, b, smaller(depth, kTile));
  }

  // Neighbouring threads read neighbouring elements, whichever way those lie.
  __device__ static void copy_slice(Row* slice, Lines from, Int first, Int depth) {
#pragma unroll
    for (int e = threadIdx.x; e < kSquare * kTile; e += kThreads) {
      const int i = from.step == 1 ? e / kSquare : e % kTile;
      const int d = from.step == 1 ? e % kSquare : e / kTile;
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

// A block's task is a tile of rows in one head, and a tile of the features of their results. So a
// head that is wider than a tile has its scores made more than once.
struct Task {
  Int head;
  Int row;
  Int feature;
};

// What the kernels below share.
template <class T, class Mask, int Side, int Rank>
struct Attention {
  using Tile = TileMatmul<T, Side>;
  using Patch = typename Tile::Patch;
  static constexpr int kTile = Tile::kTile;

  Heads<T> q;  // times the scale
  Heads<T> k;
  Heads<T> v;
  Heads<T> dy;
  Heads<T> results[2];  // y; dq; or dk and dv
  T* top;               // these four are [heads, queries]
  T* total;
  T* along;  // the sum of p dp over a query's keys
  const T* query_is_bad;
  const T* key_is_bad;  // [heads, keys]. Both are null unless NaN is to be confined.
  const Mask* mask;     // or null
  Loop<Rank, 1> mask_heads;
  Int mask_strides[2];
  Int is_causal;
  Int tasks;
  Loop<3, 3> grid;  // takes a task's number to its Task

  template <class Visit>
  __device__ void for_each_task(Visit visit) const {
    for (Int t = blockIdx.x; t < tasks; t += gridDim.x) {
      visit(Task{grid.offset(0, t), grid.offset(1, t), grid.offset(2, t)});
    }
  }

  // Where the keys end that a tile of queries may see.
  __device__ Int end_of_keys(Int query) const {
    return is_causal ? smaller(query + kTile, k.rows) : k.rows;
  }

  // What the mask adds to a score. It is -inf for a hidden one, which includes any past the edge.
  __device__ T addend(Int head, Int query, Int key) const {
    if (query >= q.rows || key >= k.rows || (is_causal && key > query)) return lowest<T>();
    if (mask == nullptr) return 0;
    const T given =
        cast<T>(mask[mask_heads.offset(0, head) + query * mask_strides[0] + key * mask_strides[1]]);
    if constexpr (kIsSame<Mask, Bool>) return given != 0 ? 0 : lowest<T>();
    return given;
  }

  // sums += a b', for the tiles of a and b that start at those rows.
  __device__ static void add_dots(Patch& sums, Int head, Heads<T> a, Int i, Heads<T> b, Int j) {
    Tile::add(sums, {a.at(head, i), a.rows - i, a.features, 1},
              {b.at(head, j), b.rows - j, b.features, 1}, a.features);
  }

  // sums += weights b, for the tile of b that starts at row j, and the task's features.
  __device__ static void add_weighted(Patch& sums, const Patch& weights, Task task, Heads<T> b,
                                      Int j) {
    Tile::add(sums, weights,
              {b.at(task.head, j) + task.feature, b.features - task.feature, 1, b.features},
              b.rows - j);
  }

  __device__ static void write(Heads<T> to, Task task, const Patch& values) {
    Tile::for_each([&](int u, int w) {
      const Int row = task.row + Tile::row(u);
      const Int feature = task.feature + Tile::column(w);
      if (row < to.rows && feature < to.features) to.at(task.head, row)[feature] = values[u][w];
    });
  }

  // The weights p of one tile, and with dp = dy v', ds = p (dp - along), or just p dp.
  // `ByKeys` has the keys for the tile's rows. A hidden score may be NaN, so it is replaced.
  template <bool ByKeys>
  __device__ void find_gradients(Patch& p, Patch& ds, Task task, Int other, bool subtracts) const {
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
      p[u][w] = scalar::exp(p[u][w] + added - top[i]) / total[i];
      ds[u][w] =
          scalar::weigh(ds[u][w], p[u][w]) - scalar::weigh(subtracts ? along[i] : 0, p[u][w]);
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
      typename Tile::Patch y = {};
      T top[Side];
      T total[Side] = {};  // of this thread's columns, as is the next
      T sees_nan[Side] = {};
      for (T& each : top) each = lowest<T>();

      for (Int first = 0; first < all.end_of_keys(task.row); first += Tile::kTile) {
        typename Tile::Patch s = {};
        all.add_dots(s, task.head, all.q, task.row, all.k, first);
#pragma unroll
        for (int u = 0; u < Side; ++u) {
          const Int query = task.row + Tile::row(u);
          T largest = top[u];
          bool is_hidden[Side];
#pragma unroll
          for (int w = 0; w < Side; ++w) {
            const Int key = first + Tile::column(w);
            const T added = all.addend(task.head, query, key);
            is_hidden[w] = added == lowest<T>();
            s[u][w] = is_hidden[w] ? added : s[u][w] + added;
            largest = larger(largest, s[u][w]);
            if (is_hidden[w] || all.key_is_bad == nullptr) continue;
            sees_nan[u] += all.query_is_bad[task.head * all.q.rows + query] +
                           all.key_is_bad[task.head * all.k.rows + key];
          }
          largest = Tile::along_row().pool(largest, larger);
          const T origin = largest == lowest<T>() ? 0 : largest;  // -inf - -inf would be NaN
          const T shrink = scalar::exp(top[u] - origin);
          top[u] = largest;
          total[u] *= shrink;
#pragma unroll
          for (int w = 0; w < Side; ++w) {
            s[u][w] = is_hidden[w] ? 0 : scalar::exp(s[u][w] - origin);
            total[u] += s[u][w];
            y[u][w] *= shrink;
          }
        }
        all.add_weighted(y, s, task, all.v, first);
      }

#pragma unroll
      for (int u = 0; u < Side; ++u) {
        const T sum = Tile::along_row().sum(total[u]);
        const bool is_spoilt = Tile::along_row().sum(sees_nan[u]) != 0;
        for (T& value : y[u]) value = is_spoilt ? highest<T>() * 0 : sum == 0 ? 0 : value / sum;
        const Int query = task.row + Tile::row(u);
        if (query >= all.q.rows || task.feature + Tile::column(0) > 0) continue;
        all.top[task.head * all.q.rows + query] = top[u];
        all.total[task.head * all.q.rows + query] = sum;
      }
      all.write(all.results[0], task, y);
    });
  }
};

// `along` comes as dy . y, which is the same number, unless y was set to NaN for a query that saw
// one. Such a query works it out from the weights instead. The others keep theirs, since the two
// ways round differently, and a NaN that a query does not see must not change even its last bit.
template <class T, class Mask, int Side, int Rank>
struct AttentionAlong : Attention<T, Mask, Side, Rank> {
  using Tile = TileMatmul<T, Side>;

  __device__ void run() const {
    const auto& all = *this;
    all.for_each_task([&](Task task) {
      T* const along = all.along + task.head * all.q.rows + task.row;
      const Int queries = smaller(Tile::kTile, all.q.rows - task.row);
      const T mine = threadIdx.x < queries ? along[threadIdx.x] : 0;
      if (whole_block().sum(mine - mine) == 0) return;  // all are finite

      T sums[Side] = {};
      for (Int first = 0; first < all.end_of_keys(task.row); first += Tile::kTile) {
        typename Tile::Patch p;
        typename Tile::Patch terms;
        all.template find_gradients<false>(p, terms, task, first, /*subtracts=*/false);
        Tile::for_each([&](int u, int w) { sums[u] += terms[u][w]; });
      }
#pragma unroll
      for (int u = 0; u < Side; ++u) {
        const T sum = Tile::along_row().sum(sums[u]);
        if (Tile::row(u) >= queries || Tile::column(0) > 0) continue;
        T& given = along[Tile::row(u)];
        if (given - given != 0) given = sum;
      }
    });
  }
};

// dq = ds k, or by keys: dk = ds' q and dv = p' dy.
template <bool ByKeys, class T, class Mask, int Side, int Rank>
struct AttentionBackward : Attention<T, Mask, Side, Rank> {
  using Tile = TileMatmul<T, Side>;

  __device__ void run() const {
    const auto& all = *this;
    all.for_each_task([&](Task task) {
      typename Tile::Patch sums[2] = {};
      const Int end = ByKeys ? all.q.rows : all.end_of_keys(task.row);
      for (Int first = ByKeys && all.is_causal ? task.row : 0; first < end; first += Tile::kTile) {
        typename Tile::Patch p;
        typename Tile::Patch ds;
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
