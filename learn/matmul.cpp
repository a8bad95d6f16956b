// Six versions of a matmul, from the textbook's three loops to most of what the processor can do.
//
// Every version does the same multiplications and additions. Only their order changes, and with the
// order, how far each number has to travel. docs/course-matmul.md works through them.
//
//   flags="-O3 -march=native -ffp-contract=fast -fno-tree-vectorize -pthread"
//   g++ -std=c++20 $flags learn/matmul.cpp -o /tmp/matmul && /tmp/matmul
//
// The flags ask for this processor's own instructions, and for `a * b + c` as one instruction. They
// also stop the compiler from using SIMD by itself, so that each version shows one idea.
//
// Read next: compiler.cpp, which speeds up the elementwise ops between the matmuls.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <functional>
#include <random>
#include <thread>
#include <vector>

// Each version computes c += a b, for matrices of kSize x kSize that are stored row after row.
// The size is a multiple of every tile and block below, so no loop has a ragged edge to handle.
constexpr int kSize = 1152;

// ---- 1. Three loops ----

// The inner loop walks down a column of b, so each load lands in another cache line. And each
// addition has to wait for the one before it.
void three_loops(const float* a, const float* b, float* c) {
  for (int i = 0; i < kSize; ++i) {
    for (int j = 0; j < kSize; ++j) {
      float sum = 0;
      for (int k = 0; k < kSize; ++k) sum += a[i * kSize + k] * b[k * kSize + j];
      c[i * kSize + j] += sum;
    }
  }
}

// ---- 2. Loop order ----

// With j innermost, b and c are both read along their rows, and the additions are independent. But
// every multiply-add still costs two loads and a store.
void loop_order(const float* a, const float* b, float* c) {
  for (int i = 0; i < kSize; ++i) {
    for (int k = 0; k < kSize; ++k) {
      const float factor = a[i * kSize + k];
      for (int j = 0; j < kSize; ++j) c[i * kSize + j] += factor * b[k * kSize + j];
    }
  }
}

// ---- 3. Register tiles ----

// A 4 x 4 tile of c stays in registers for the whole of k. Each step loads 4 numbers of a and 4 of
// b, and adds their outer product to the tile: 8 loads for 16 multiply-adds, and no store.
//
// The sizes must be constants. Only then can the compiler unroll the small loops, and give each
// element of `sums` a register of its own.
void register_tiles(const float* a, const float* b, float* c) {
  constexpr int kTile = 4;
  for (int top = 0; top < kSize; top += kTile) {
    for (int left = 0; left < kSize; left += kTile) {
      float sums[kTile][kTile] = {};
      for (int k = 0; k < kSize; ++k) {
        for (int i = 0; i < kTile; ++i) {
          const float factor = a[(top + i) * kSize + k];
          for (int j = 0; j < kTile; ++j) sums[i][j] += factor * b[k * kSize + left + j];
        }
      }
      for (int i = 0; i < kTile; ++i) {
        for (int j = 0; j < kTile; ++j) c[(top + i) * kSize + left + j] += sums[i][j];
      }
    }
  }
}

// ---- 4. SIMD ----

// A vector register holds kLanes floats, and one instruction works on all of them. The tile is as
// large as the registers allow: AVX-512 has 32 of them, and AVX2 has 16.
#if defined(__AVX512F__)
constexpr int kLanes = 16;
constexpr int kVectors = 4;
#elif defined(__AVX__)
constexpr int kLanes = 8;
constexpr int kVectors = 2;
#else
constexpr int kLanes = 4;
constexpr int kVectors = 2;
#endif
constexpr int kRows = 6;
constexpr int kColumns = kVectors * kLanes;

// GCC and Clang give such a type + and *, lane by lane. A plain float goes to every lane.
using Packet = float __attribute__((vector_size(kLanes * sizeof(float))));

// memcpy is the legal way to read floats as a Packet at any address. It becomes one instruction.
Packet load(const float* from) {
  Packet packet;
  std::memcpy(&packet, from, sizeof packet);
  return packet;
}

void store(float* to, Packet packet) { std::memcpy(to, &packet, sizeof packet); }

// The *micro-kernel*: version 3's tile, with a Packet in the place of each number of b and c. It
// adds to one tile of c the product of kRows rows of a with kColumns columns of b, `depth` long.
void micro_kernel(const float* a, const float* b, int b_stride, float* c, int depth) {
  Packet sums[kRows][kVectors] = {};
  for (int k = 0; k < depth; ++k) {
    Packet row[kVectors];
    for (int v = 0; v < kVectors; ++v) row[v] = load(b + k * b_stride + v * kLanes);
    for (int i = 0; i < kRows; ++i) {
      for (int v = 0; v < kVectors; ++v) sums[i][v] += a[i * kSize + k] * row[v];
    }
  }
  for (int i = 0; i < kRows; ++i) {
    for (int v = 0; v < kVectors; ++v) {
      float* place = c + i * kSize + v * kLanes;
      store(place, load(place) + sums[i][v]);
    }
  }
}

// Each row of tiles reads all 5 MB of b, which is far more than the core's own caches hold.
void simd(const float* a, const float* b, float* c) {
  for (int top = 0; top < kSize; top += kRows) {
    for (int left = 0; left < kSize; left += kColumns) {
      micro_kernel(a + top * kSize, b + left, kSize, c + top * kSize + left, kSize);
    }
  }
}

// ---- 5. Cache blocking ----

// A block of b, of 288 KiB, stays in the L2 cache while every row of a is multiplied by it.
constexpr int kDepth = 192;
constexpr int kWidth = 384;

// *Packing* copies the block into the order in which the micro-kernel reads it: one *panel* of
// kColumns columns after another. A panel's rows were 4,608 bytes apart, and are now side by side.
void pack(const float* b, Packet* packed) {
  for (int left = 0; left < kWidth; left += kColumns) {
    for (int k = 0; k < kDepth; ++k) {
      for (int v = 0; v < kVectors; ++v) *packed++ = load(b + k * kSize + left + v * kLanes);
    }
  }
}

// The rows of c from `first` up to `last`.
void multiply_rows(const float* a, const float* b, float* c, int first, int last) {
  std::vector<Packet> packed(kDepth * kWidth / kLanes);  // as Packets, so that it is aligned
  const auto* panels = reinterpret_cast<const float*>(packed.data());
  for (int k = 0; k < kSize; k += kDepth) {
    for (int block = 0; block < kSize; block += kWidth) {
      pack(b + k * kSize + block, packed.data());
      for (int top = first; top < last; top += kRows) {
        for (int left = 0; left < kWidth; left += kColumns) {
          float* tile = c + top * kSize + block + left;
          micro_kernel(a + top * kSize + k, panels + left * kDepth, kColumns, tile, kDepth);
        }
      }
    }
  }
}

void cache_blocking(const float* a, const float* b, float* c) { multiply_rows(a, b, c, 0, kSize); }

// ---- 6. Threads ----

// Each thread takes its own rows of c. No two threads write the same element, so none needs a lock.
void threads(const float* a, const float* b, float* c) {
  constexpr int kTiles = kSize / kRows;
  const int count = std::max(1U, std::thread::hardware_concurrency());
  std::vector<std::thread> workers(count);
  for (int t = 0; t < count; ++t) {
    const int first = kTiles * t / count * kRows;
    const int last = kTiles * (t + 1) / count * kRows;
    workers[t] = std::thread(multiply_rows, a, b, c, first, last);
  }
  for (std::thread& worker : workers) worker.join();
}

// ---- Checking and timing ----

constexpr long long kMultiplyAdds = 1LL * kSize * kSize * kSize;

// The *peak*: as many multiply-adds as a matmul has, on registers alone. The sums are independent,
// and enough to keep every arithmetic unit busy. No matmul on one core can be faster.
void peak(const float* a, const float* b, float* c) {
  constexpr int kSums = 12;
  Packet sums[kSums];
  for (int i = 0; i < kSums; ++i) sums[i] = load(b + i * kLanes);
  const Packet factor = load(a) / 8;
  const Packet addend = load(b);
  for (int step = 0; step < kMultiplyAdds / (kSums * kLanes); ++step) {
    for (Packet& sum : sums) sum = sum * factor + addend;
  }
  for (int i = 0; i < kSums; ++i) store(c + i * kLanes, sums[i]);  // or the loop would be dropped
}

// Small whole numbers. Their sums are exact in any order, so every version must give the same bits.
std::vector<float> random_matrix(std::mt19937& random) {
  std::vector<float> x(kSize * kSize);
  for (float& element : x) element = static_cast<int>(random() % 9) - 4;
  return x;
}

// Runs `work` for about a third of a second, and prints its median time. A multiply-add counts as
// two floating-point operations, and a GFLOP/s is a thousand million of those in a second.
void print_speed(const char* name, const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> seconds;
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(300);
  while (Clock::now() < end) {
    const Clock::time_point start = Clock::now();
    work();
    seconds.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(seconds);
  const double median = seconds[seconds.size() / 2];
  std::printf("%-18s %7.1f ms %6.1f GFLOP/s\n", name, median * 1e3, 2e-9 * kMultiplyAdds / median);
}

int main() {
  std::mt19937 random(0);
  const std::vector<float> a = random_matrix(random);
  const std::vector<float> b = random_matrix(random);
  std::vector<float> c(kSize * kSize);
  std::vector<float> expected = c;
  three_loops(a.data(), b.data(), expected.data());

  using Matmul = void (*)(const float*, const float*, float*);
  const std::pair<const char*, Matmul> versions[] = {
      {"1. three loops", three_loops},       {"2. loop order", loop_order},
      {"3. register tiles", register_tiles}, {"4. SIMD", simd},
      {"5. cache blocking", cache_blocking}, {"6. threads", threads}};
  for (const auto& version : versions) {
    const auto run = [&] { version.second(a.data(), b.data(), c.data()); };
    std::ranges::fill(c, 0);
    run();
    if (c != expected) {
      std::printf("%s is wrong\n", version.first);
      return 1;
    }
    print_speed(version.first, run);
  }
  print_speed("one core's peak", [&] { peak(a.data(), b.data(), c.data()); });
  return 0;
}
