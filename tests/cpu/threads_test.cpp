// The CPU's threads, and Wick under a program's own. .ci/race runs these under ThreadSanitizer.
#include "threads.hpp"

#include <cfenv>
#include <random>
#include <set>

#ifdef _WIN32
#include <windows.h>
#else
#include <pthread.h>
#endif
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

TEST_CASE("a loop is cut in the same places each time, and each piece runs once") {
  const ThreadCount threads(GENERATE(2, 16, 64));
  for (int round = 0; round < 300; ++round) {
    const int64_t pieces = 1 + round * 7 % get_num_threads();
    std::vector<int64_t> lengths(pieces);
    cpu::run_in_threads(10 * pieces, pieces, [&](cpu::Context&, int64_t begin, int64_t end) {
      lengths[begin / 10] += end - begin;
    });
    REQUIRE(lengths == std::vector<int64_t>(pieces, 10));
  }
}

TEST_CASE("the caller gets the exception of the first piece that threw, and only once") {
  const auto throw_from_two = [](int64_t i) {
    if (i >= 2) throw std::runtime_error("piece " + std::to_string(i));
  };
  CHECK_THROWS_WITH(on_each_of(5, throw_from_two), "piece 2");
  CHECK_NOTHROW(on_each_of(2, throw_from_two));
}

TEST_CASE("a loop inside a piece runs on that piece's thread") {
  std::vector<int64_t> covered(3);
  on_each_of(3, [&](int64_t i) {
    const std::thread::id outer = std::this_thread::get_id();
    cpu::run_in_threads(100, 4, [&](cpu::Context&, int64_t begin, int64_t end) {
      if (std::this_thread::get_id() == outer) covered[i] += end - begin;
    });
  });
  CHECK(covered == std::vector<int64_t>{100, 100, 100});
}

TEST_CASE("workers follow the caller's rounding mode") {
  for (const int mode : {FE_DOWNWARD, FE_UPWARD, FE_TONEAREST}) {
    std::vector<int> modes(4);
    std::fesetround(mode);
    on_each_of(4, [&](int64_t i) { modes[i] = std::fegetround(); });
    CHECK(modes == std::vector(4, mode));
  }
}

#ifdef __x86_64__
TEST_CASE("workers flush tiny results to zero exactly when the caller does") {
  const ThreadCount threads(4);
  for (const bool flushes : {false, true, false}) {
    _MM_SET_FLUSH_ZERO_MODE(flushes ? _MM_FLUSH_ZERO_ON : _MM_FLUSH_ZERO_OFF);
    const std::vector<float> tiny = (full({kLarge}, 1e-30) * 1e-10).to_vector<float>();
    CHECK(std::ranges::count(tiny, 0.0f) == (flushes ? kLarge : 0));

    // The caller may have done all of that op itself, so each worker is also asked directly.
    std::vector<unsigned> modes(4);
    on_each_of(4, [&](int64_t i) { modes[i] = _MM_GET_FLUSH_ZERO_MODE(); });
    CHECK(modes == std::vector<unsigned>(4, _MM_GET_FLUSH_ZERO_MODE()));
  }
}
#endif

TEST_CASE("threads that train their own models at once get the bits that one gets alone") {
  const ThreadCount threads(3);
  const std::vector<float> alone = trained_weights();
  std::array runs{on_another_thread(trained_weights), on_another_thread(trained_weights),
                  on_another_thread(trained_weights)};
  for (auto& run : runs) CHECK(run.get() == alone);
}

TEST_CASE("a destructor may run an op after its thread's workers and cache are gone") {
  static bool late = false;
  struct Latecomer {  // it has no members, which GCC for Windows may free before this runs
    ~Latecomer() { late = sums_right(); }
  };
  const ThreadCount threads(4);
  const int64_t live = memory_stats().live_bytes;
  bool early = false;
  std::thread([&] {
    thread_local const Latecomer latecomer;  // made first, and so destroyed last
    early = sums_right();
  }).join();
  CHECK((early && late));
  CHECK(memory_stats().live_bytes == live);
}

TEST_CASE("memory_stats and empty_cache cover every thread") {
  const int64_t bytes = GENERATE(4 << 10, 4 << 20);  // within a thread's cache, and beyond it
  const auto block = [bytes] { return zeros({bytes / 4}); };
  empty_cache();
  reset_peak_memory();
  const int64_t before = memory_stats().live_bytes;

  // Each of three threads makes two tensors, frees one, gives us the other, and stays alive.
  std::vector<Tensor> gifts(3);
  Latch all_made(3);
  Latch all_freed(3);
  Latch may_end(1);
  std::vector<std::jthread> threads;
  threads.reserve(gifts.size());
  for (Tensor& gift : gifts) {
    threads.emplace_back([&] {
      gift = block();
      Tensor temporary = block();
      all_made.arrive_and_wait();
      temporary = Tensor();
      all_freed.count_down();
      may_end.wait();
    });
  }
  all_freed.wait();
  CHECK(memory_stats().live_bytes == before + 3 * bytes);
  CHECK(memory_stats().cached_bytes == 3 * bytes);
  CHECK(memory_stats().peak_bytes == before + 6 * bytes);

  gifts.clear();
  CHECK(memory_stats().live_bytes == before);
  CHECK(memory_stats().cached_bytes == 6 * bytes);

  SECTION("a new peak counts nothing that idle threads have cached") {
    reset_peak_memory();
    block();
    block();
    CHECK(memory_stats().peak_bytes == before + bytes);
  }
  SECTION("empty_cache") {
    empty_cache();
    CHECK(memory_stats().cached_bytes == 0);
  }
  SECTION("running out of memory empties the caches too") {
    CHECK_THROWS_AS(zeros({1LL << 47}), OutOfMemoryError);
    CHECK(memory_stats().cached_bytes == 0);
  }
  may_end.count_down();
}

TEST_CASE("blocks that one thread makes and another frees are used again") {
  empty_cache();
  ones({1});  // gives this thread a cache, into which it will free the batches
  for (int round = 0; round < 200; ++round) {
    const Tensor batch = on_another_thread([] { return zeros({1 << 15}); }).get();
  }
  CHECK(memory_stats().cached_bytes < 9 << 20);  // all 200 would be 25 MiB
}

TEST_CASE("the caches can be counted and emptied while other threads use them") {
  const int64_t before = memory_stats().live_bytes;
  const auto count_up = [] {
    Tensor x = zeros({16});
    for (int i = 0; i < 2000; ++i) x = x + 1;
    return x.sum().item<int64_t>();
  };
  for (int round = 0; round < 2; ++round) {
    std::array sums{on_another_thread(count_up), on_another_thread(count_up)};
    while (sums[0].wait_for(std::chrono::microseconds(50)) != std::future_status::ready) {
      const MemoryStats stats = memory_stats();
      REQUIRE((before <= stats.live_bytes && stats.live_bytes <= stats.peak_bytes));
      reset_peak_memory();
      empty_cache();
    }
    for (auto& sum : sums) CHECK(sum.get() == 16 * 2000);
  }
  CHECK(memory_stats().live_bytes == before);
}

TEST_CASE("no two threads give a tensor the same number, after a reset either") {
  const auto some_ids = [] { return std::set{ones({1}).id(), ones({1}).id()}; };
  reset_tensor_ids();
  some_ids();
  std::set<uint64_t> ids = on_another_thread([&] {
                             reset_tensor_ids();
                             return std::set{ones({1}).id(), ones({1}).id(), ones({1}).id()};
                           }).get();
  CHECK(ids == std::set<uint64_t>{0, 1, 2});
  ids.merge(some_ids());
  ids.merge(on_another_thread(some_ids).get());
  CHECK(ids.size() == 7);
}

TEST_CASE("a tape that threads built in turns is walked in order") {
  // Each step uses y twice. Were a node run before both gradients had reached it, its hook would be
  // called twice.
  const Tensor x = ones({1}).requires_grad_();
  Tensor y = x;
  int hook_calls = 0;
  const auto step = [&] {
    y.register_hook([&](const Tensor& dy) { return ++hook_calls, dy; });
    y = y * 2 + y;
  };
  for (int round = 0; round < 3; ++round) {
    step();
    std::thread(step).join();
  }
  y.sum().backward();
  CHECK_THAT(x.grad(), Equals({729}));
  CHECK(hook_calls == 6);
}

TEST_CASE("a lazy dataset reads two batches ahead, and its two loops take turns at the reader") {
  std::atomic<int> reads = 0;
  float buffer = 0;  // with no lock of its own
  const data::LazyDataset lazy(100, [&](int64_t i) {
    buffer = static_cast<float>(i);
    ++reads;
    return from_blob(&buffer, {1});
  });
  for (auto [x] : lazy.batches(5)) {
    CHECK_THAT(x.flatten(), Equals({0, 1, 2, 3, 4}));
    while (reads < 15) std::this_thread::yield();
    break;
  }
  CHECK(reads == 15);

  for (auto [x] : lazy.batches(20)) {
    CHECK_THAT((x - x[0]).flatten(), Equals(arange(20)));
    for (auto [all] : lazy.batches(100)) CHECK_THAT(all.flatten(), Equals(arange(100)));
  }
}

TEST_CASE("several readers stop cleanly when an item throws or the loop breaks", "[lazy]") {
  std::mt19937 random(0);
  for (int pass = 0; pass < 20; ++pass) {
    const auto bad = static_cast<int64_t>(random() % 60);  // past the end, none is
    const auto stop = static_cast<int64_t>(random() % 60);
    const int threads = 1 + static_cast<int>(random() % 6);
    CAPTURE(bad, stop, threads);
    const auto read = [&](int64_t i) {
      if (i == bad) throw std::runtime_error("unreadable");
      return std::pair(rand({3}), i);
    };
    int64_t seen = 0;
    try {
      for (const auto& [x, y] : data::LazyDataset(40, read, {.threads = threads}).batches(1)) {
        if (seen == stop) break;
        REQUIRE(y.item<int64_t>() == seen++);
      }
    } catch (const data::SampleError& error) {
      CHECK(error.index == bad);
    }
    CHECK(seen == std::min<int64_t>({bad, stop, 40}));
  }
}

TEST_CASE("a thread that the standard library did not start can end, with its workers") {
  const ThreadCount threads(3);
  const int64_t live = memory_stats().live_bytes;
  static bool is_right = false;
  for (int round = 0; round < 5; ++round) {
    is_right = false;
#ifdef _WIN32
    const HANDLE thread = CreateThread(
        nullptr, 0, [](void*) -> DWORD { return is_right = sums_right(); }, nullptr, 0, nullptr);
    REQUIRE(WaitForSingleObject(thread, 30'000) == WAIT_OBJECT_0);
    CloseHandle(thread);
#else
    pthread_t thread{};
    REQUIRE(pthread_create(
                &thread, nullptr, [](void*) -> void* { return is_right = sums_right(), nullptr; },
                nullptr) == 0);
    pthread_join(thread, nullptr);
#endif
    CHECK(is_right);
  }
  CHECK(memory_stats().live_bytes == live);
}
