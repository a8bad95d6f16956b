// The CPU's threads, and Wick under a program's own. .ci/race runs these under ThreadSanitizer.
//
// Catch2's checks may be used on the main thread only, so other threads hand back what they found.
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <csignal>
#include <future>
#include <latch>
#include <random>
#include <set>
#include <thread>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "parallel.hpp"
#include "scratch.hpp"
#include "testing.hpp"
#include "thread_count.hpp"

namespace {

constexpr int64_t kLarge = 1 << 18;  // elements enough for several threads

class ThreadCount {
 public:
  explicit ThreadCount(int count) { set_num_threads(count); }
  ~ThreadCount() { set_num_threads(before_); }

 private:
  int before_ = get_num_threads();
};

template <class Work>
auto on_another_thread(Work work) {
  return std::async(std::launch::async, work);
}

// The limit only turns a hang into a failure.
template <class Condition>
bool eventually(const Condition& holds) {
  for (int attempt = 0; attempt < 30'000 && !holds(); ++attempt) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return holds();
}

// Calls work(i) on thread i of the caller's thread pool. No piece ends until all have been claimed,
// so no thread can take two.
void on_each_of(int threads, const std::function<void(int64_t)>& work) {
  std::latch all_claimed(threads);
  cpu::run_in_threads(threads, threads, [&](cpu::Context&, int64_t i, int64_t) {
    all_claimed.arrive_and_wait();
    work(i);
  });
}

std::set<std::string> thread_folders() {
  std::set<std::string> folders;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    folders.insert(task.path());
  }
  return folders;
}

std::set<std::string> threads_since(const std::set<std::string>& earlier) {
  std::set<std::string> folders = thread_folders();
  std::erase_if(folders, [&](const std::string& folder) { return earlier.contains(folder); });
  return folders;
}

// A small training run, whose matmuls, sums and updates are worth different numbers of threads.
struct Training {
  void step() {
    adam.zero_grad();
    nn::cross_entropy(net(x), y).backward();
    adam.step();
  }

  nn::Sequential net{nn::Linear(256, 128), nn::Tanh(), nn::Linear(128, 10)};
  optim::Adam adam{net.parameters()};
  Tensor x = rand({64, 256});
  Tensor y = randint(0, 10, {64});
};

std::vector<float> trained_weights() {
  manual_seed(3);
  Training training;
  training.step();
  compile([&] { training.step(); })();
  return training.net.parameters().front().to_vector<float>();
}

bool sums_right() { return ones({kLarge}).sum().item<int64_t>() == kLarge; }

// As `waitpid` gives it: 0 if the condition held in a forked child.
int status_of_child(const std::function<bool()>& holds) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);  // turns a hang into a failure
    try {
      _exit(holds() ? 0 : 1);
    } catch (...) {
      _exit(2);
    }
  }
  int status = -1;
  if (child > 0) waitpid(child, &status, 0);
  return status;
}

bool holds_in_a_child(const std::function<bool()>& holds) { return status_of_child(holds) == 0; }

// The files through which Linux shows a process its cgroups.
struct Cgroups {
  void write(const std::filesystem::path& file, std::string_view text) const {
    std::filesystem::create_directories(root.path(file.parent_path()));
    root.write(file, text);
  }
  int quota() const { return cpu_quota(root.folder()).value_or(0); }

  Scratch root;
};

std::atomic<bool> is_held = false;

void hold_this_thread(int /*signal*/) {
  is_held = true;
  while (is_held) usleep(100);
}

}  // namespace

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

TEST_CASE("a worker that cannot run holds up nobody, and changes no bit") {
  const ThreadCount threads(2);
  const std::vector<float> with_help = trained_weights();
  pthread_t team[2];
  on_each_of(2, [&](int64_t i) { team[i] = pthread_self(); });

  // To the caller, a worker that is stuck in a signal handler is like one that has no core.
  const auto handler_before = std::signal(SIGPROF, hold_this_thread);
  pthread_kill(team[1], SIGPROF);
  REQUIRE(eventually([] { return is_held.load(); }));
  const std::vector<float> alone = trained_weights();
  is_held = false;
  std::signal(SIGPROF, handler_before);
  CHECK(alone == with_help);
}

TEST_CASE("workers start in the first step, sleep when idle, and end with their caller") {
  const ThreadCount threads(GENERATE(16, 64));
  const auto is_asleep = [](const std::string& folder) {
    std::string id;
    std::string name;
    std::string state;
    std::ifstream(folder + "/stat") >> id >> name >> state;
    return state == "S";
  };
  std::set<std::string> workers;
  bool are_the_same = true;
  bool fell_asleep = false;
  std::thread([&] {
    const std::set<std::string> others = thread_folders();
    Training training;
    training.step();
    workers = threads_since(others);
    for (int step = 0; step < 3; ++step) {
      training.step();
      are_the_same = are_the_same && threads_since(others) == workers;
    }
    fell_asleep = eventually([&] { return std::ranges::all_of(workers, is_asleep); });
  }).join();

  CHECK(std::ssize(workers) == get_num_threads() - 1);
  CHECK(are_the_same);
  CHECK(fell_asleep);
  const auto is_alive = [](const std::string& folder) { return std::filesystem::exists(folder); };
  CHECK(eventually([&] { return std::ranges::none_of(workers, is_alive); }));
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
  struct Latecomer {
    ~Latecomer() { *result = sums_right(); }
    bool* result;
  };
  const ThreadCount threads(4);
  const int64_t live = memory_stats().live_bytes;
  bool early = false;
  bool late = false;
  std::thread([&] {
    thread_local const Latecomer latecomer{&late};  // made first, and so destroyed last
    early = sums_right();
  }).join();
  CHECK((early && late));
  CHECK(memory_stats().live_bytes == live);
}

TEST_CASE("a forked child runs ops, whatever the parent's other threads were doing", "[fork]") {
  const ThreadCount threads(4);
  REQUIRE(sums_right());

  // This thread holds the allocator's mutexes most of the time, and so at some of the forks.
  std::latch started(1);
  const std::jthread counting([&](const std::stop_token& stop) {
    ones({3});
    started.count_down();
    while (!stop.stop_requested()) memory_stats();
  });
  started.wait();
  for (int round = 0; round < 20; ++round) {
    REQUIRE(holds_in_a_child([] { return sums_right() && memory_stats().live_bytes >= 0; }));
  }
  CHECK(sums_right());
}

TEST_CASE("a forked child shares its ops among workers of its own", "[fork]") {
  const ThreadCount threads(4);
  const std::vector<float> parents = trained_weights();
  CHECK(holds_in_a_child([&] {
    const std::set<std::string> before = thread_folders();
    return trained_weights() == parents && threads_since(before).size() == 3;
  }));
}

TEST_CASE("a forked child cannot use its parent's remote device, but can connect", "[.remote]") {
  const Device far = current_device();
  REQUIRE(far.is_remote());
  Tensor x = ones({3});
  const auto is_refused = [](const std::function<void()>& use) {
    try {
      use();
      return false;
    } catch (const DeviceError& error) {
      return Mentions("fork", "Connect again").match(error.what());
    }
  };

  // A thread that waits for a long sum holds the connection's mutex at the forks. It must be asleep
  // by then: a child hangs if it inherits a lock of AddressSanitizer's from a thread in `malloc`.
  ones({1}).expand({1 << 30}).sum();
  const std::jthread waiting([&] { synchronize(far); });
  usleep(20'000);
  CHECK(holds_in_a_child([&] { return is_refused([&] { x.cpu(); }); }));
  CHECK(holds_in_a_child([&] { return is_refused([&] { x + 1; }); }));
  CHECK(holds_in_a_child([&] { return is_refused([&] { synchronize(); }); }));
  CHECK(holds_in_a_child([&] {
    x = Tensor();  // must not free the parent's x on the server
    const DeviceGuard guard(Device::parse(to_string(far)));
    return current_device() != far && sums_right();
  }));
  // The child's exit handlers must neither wait for the connection's thread nor close its socket.
  const int status = status_of_child([]() -> bool { std::exit(0); });
  CHECK(WIFEXITED(status));
  CHECK_THAT(x + 1, Equals({2, 2, 2}));
}

TEST_CASE("memory_stats and empty_cache cover every thread") {
  const int64_t bytes = GENERATE(4 << 10, 4 << 20);  // within a thread's cache, and beyond it
  const auto block = [bytes] { return zeros({bytes / 4}); };
  empty_cache();
  reset_peak_memory();
  const int64_t before = memory_stats().live_bytes;

  // Each of three threads makes two tensors, frees one, gives us the other, and stays alive.
  std::vector<Tensor> gifts(3);
  std::latch all_made(3);
  std::latch all_freed(3);
  std::latch may_end(1);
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

TEST_CASE("the default thread count is OMP_NUM_THREADS, or else the cores that may be used") {
  CHECK(holds_in_a_child([] {
    cpu_set_t one_core;
    CPU_ZERO(&one_core);
    CPU_SET(sched_getcpu(), &one_core);
    sched_setaffinity(0, sizeof(one_core), &one_core);
    const auto count_with = [](const char* setting) {
      setenv("OMP_NUM_THREADS", setting, 1);
      return default_thread_count();
    };
    unsetenv("OMP_NUM_THREADS");
    return default_thread_count() == 1 && count_with("7") == 7 && count_with("4,2") == 4 &&
           count_with("99999999999") == 1024 && count_with("-3") == 1 && count_with("many") == 1;
  }));
}

TEST_CASE("the quota is the least of a cgroup's and those above it, rounded up") {
  const Cgroups system;
  CHECK(system.quota() == 0);
  system.write("proc/self/cgroup", "0::/jobs/7\n");
  system.write("proc/self/mountinfo",
               "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
               "30 22 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
  system.write("sys/fs/cgroup/jobs/7/cpu.max", "max 100000\n");
  system.write("sys/fs/cgroup/jobs/8/cpu.max", "100000 100000\n");
  CHECK(system.quota() == 0);
  system.write("sys/fs/cgroup/jobs/7/cpu.max", "450000 100000\n");
  CHECK(system.quota() == 5);
  system.write("sys/fs/cgroup/jobs/cpu.max", "150000 50000\n");
  CHECK(system.quota() == 3);

  // In a container, the process's own group is the top of the tree.
  system.write("proc/self/cgroup", "0::/\n");
  system.write("sys/fs/cgroup/cpu.max", "20000 100000\n");
  CHECK(system.quota() == 1);
}

TEST_CASE("a quota is also found in a container under version 1 of cgroups") {
  const Cgroups system;
  system.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/f00\n0::/\n");
  system.write("proc/self/mountinfo",
               "31 22 0:27 /other /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
               "32 22 0:28 /docker/f00 /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct\n");
  system.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  system.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  CHECK(system.quota() == 0);
  system.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  CHECK(system.quota() == 2);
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

TEST_CASE("no thread of Wick's takes a signal that the program waits for", "[fork]") {
  CHECK(holds_in_a_child([] {
    const ThreadCount count(4);
    const data::LazyDataset samples(100, [](int64_t) { return ones({}); }, {.threads = 2});
    const auto batches = samples.batches(1);
    const auto pass = batches.begin();
    const bool is_right = sums_right();

    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
    kill(getpid(), SIGTERM);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));  // time for another to take it
    int received = 0;
    return sigwait(&wanted, &received) == 0 && received == SIGTERM && is_right;
  }));
}

TEST_CASE("a lazy dataset's readers start no workers of their own") {
  const ThreadCount count(8);
  const std::set<std::string> earlier = thread_folders();
  const data::LazyDataset sums(100, [](int64_t) { return ones({kLarge}).sum(); }, {.threads = 8});
  size_t most = 0;
  for (const auto& [sum] : sums.batches(1)) {
    REQUIRE(sum.item<int64_t>() == kLarge);
    most = std::max(most, threads_since(earlier).size());
  }
  CHECK(most <= 16);
}

TEST_CASE("the workers of a thread that is pinned to one core may use the process's cores") {
  const ThreadCount count(3);
  const auto cores = [] {
    cpu_set_t set;
    sched_getaffinity(0, sizeof set, &set);
    return CPU_COUNT(&set);
  };
  auto found = on_another_thread([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    std::array<int, 3> counts{};
    on_each_of(3, [&](int64_t i) { counts[i] = cores(); });
    return counts;
  });
  CHECK(found.get() == std::array{1, cores(), cores()});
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
