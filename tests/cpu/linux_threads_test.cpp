// The thread tests that need Linux: for fork, signals, affinity, cgroups or /proc.
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <set>

#include "scratch.hpp"
#include "thread_count.hpp"
#include "threads.hpp"

namespace {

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

TEST_CASE("a worker that cannot run holds up nobody, and changes no bit") {
  const ThreadCount threads(2);
  const std::vector<float> with_help = trained_weights();
  pthread_t members[2];
  on_each_of(2, [&](int64_t i) { members[i] = pthread_self(); });

  // To the caller, a worker that is stuck in a signal handler is like one that has no core.
  const auto handler_before = std::signal(SIGPROF, hold_this_thread);
  pthread_kill(members[1], SIGPROF);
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

TEST_CASE("a forked child runs ops, whatever the parent's other threads were doing", "[fork]") {
  const ThreadCount threads(4);
  REQUIRE(sums_right());

  // This thread holds the allocator's mutexes most of the time, and so at some of the forks.
  Latch started(1);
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
