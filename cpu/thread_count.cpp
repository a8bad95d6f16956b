// The number of threads: what the program chose, or else what Linux lets the process use.
//
// Counting the machine's cores is not enough. `taskset` and job schedulers restrict a process to
// some of the cores, its *affinity*. `docker --cpus=2` shows a process all 64 cores, but gives its
// control group (cgroup) a quota of 200 ms of processor time in every 100 ms. 64 threads would
// spend that quota in 3 ms, and then all be throttled for 97 ms.
#include "thread_count.hpp"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "check.hpp"
#include "system/system.hpp"

namespace wick {

namespace {

namespace fs = std::filesystem;

constexpr int kMostThreads = 1024;
std::atomic<int> thread_count = 0;  // 0 until it is first set or asked for

bool lists_cpu(const std::string& names) { return ("," + names + ",").find(",cpu,") != names.npos; }

// Cgroups come in two versions, and a machine may have both. /proc/self/cgroup has a line such as
// "4:cpu,cpuacct:/jobs/7" for version 1, and "0::/jobs/7" for version 2.
fs::path own_group(const fs::path& root, int version) {
  std::ifstream file(root / "proc/self/cgroup");
  std::string number;
  std::string controllers;
  std::string group;
  while (getline(file, number, ':') && getline(file, controllers, ':') && getline(file, group)) {
    if (version == 1 ? lists_cpu(controllers) : controllers.empty()) return group;
  }
  return {};
}

// A group with no limit of its own has the quota -1 in version 1, and "max" in version 2.
std::optional<int> quota_of(const fs::path& folder, int version) {
  int64_t quota = 0;
  int64_t period = 0;
  if (version == 1) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  } else {
    std::ifstream(folder / "cpu.max") >> quota >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<int64_t>((quota + period - 1) / period, kMostThreads));
}

// A mount of the cgroup tree: a folder for one group, with the groups below it as subfolders. A
// container often sees only its own part of the tree, so `top_group` need not be "/".
struct Mount {
  int version;
  std::string top_group;
  std::string folder;
};

// A line of /proc/self/mountinfo reads: ID PARENT DEVICE TOP FOLDER ... - TYPE SOURCE OPTIONS
std::optional<Mount> cgroup_mount(const std::string& line) {
  std::istringstream fields(line);
  Mount mount{};
  std::string skipped;
  fields >> skipped >> skipped >> skipped >> mount.top_group >> mount.folder;
  while (fields >> skipped && skipped != "-") continue;
  std::string type;
  std::string options;
  fields >> type >> skipped >> options;
  if (type != "cgroup2" && !(type == "cgroup" && lists_cpu(options))) return std::nullopt;
  mount.version = type == "cgroup" ? 1 : 2;
  return mount;
}

}  // namespace

std::optional<int> cpu_quota(const fs::path& root) {
  std::optional<int> least;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; getline(mounts, line);) {
    const std::optional<Mount> mount = cgroup_mount(line);
    if (!mount) continue;
    const fs::path below = own_group(root, mount->version).lexically_relative(mount->top_group);
    if (below.empty() || *below.begin() == "..") continue;  // our group is not under this mount

    // A group is also bound by the quota of each group above it.
    fs::path folder = root / fs::path(mount->folder).relative_path();
    for (const fs::path& step : "." / below) {
      folder /= step;
      const std::optional<int> quota = quota_of(folder, mount->version);
      if (quota && (!least || *quota < *least)) least = quota;
    }
  }
  return least;
}

int default_thread_count() {
  // Job scripts set this for every numerical library at once. In a list, "4,2", the first counts.
  const char* setting = std::getenv("OMP_NUM_THREADS");
  int64_t count = setting != nullptr ? std::strtol(setting, nullptr, 10) : 0;
  if (count < 1) count = std::min(os::allowed_cores(), cpu_quota().value_or(kMostThreads));
  return static_cast<int>(std::clamp<int64_t>(count, 1, kMostThreads));
}

int get_num_threads() {
  if (thread_count == 0) {
    int unset = 0;  // another thread may call set_num_threads meanwhile, and its choice must stand
    thread_count.compare_exchange_strong(unset, default_thread_count());
  }
  return thread_count;
}

void set_num_threads(int count) {
  if (count < 1 || count > kMostThreads) {
    fail<ValueError>("set_num_threads: {} is not from 1 to {}.", count, kMostThreads);
  }
  thread_count = count;
}

}  // namespace wick
