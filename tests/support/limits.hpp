// Saves and loads that run out of room. The system's limits stand in for a full disk or memory.
#pragma once

// Windows has no such limits.
#ifndef _WIN32
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "scratch.hpp"
#include "testing.hpp"

// `save(path)` must say that it cannot, and leave the old file whole, with no litter beside it.
inline void check_with_full_disk(const std::function<void(const std::string&)>& save) {
  const Scratch scratch;
  const std::string path = scratch.write("file", "old");

  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const rlimit small{.rlim_cur = 200, .rlim_max = before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  std::string message;
  try {
    save(path);
  } catch (const FileError& error) {
    message = error.what();
  }
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);

  CHECK(message.starts_with(path + ": cannot save it"));
  CHECK(scratch.read("file") == "old");
  CHECK(scratch.files() == 1);
}

// macOS ignores this limit, and AddressSanitizer ends the process where operator new would throw.
#if defined(__linux__) && !defined(__SANITIZE_ADDRESS__)
#define WICK_CAN_LIMIT_MEMORY

// `load(path)` must say that a file of `header` and then 1 GiB does not fit in the memory.
inline void check_with_little_memory(const std::string& header,
                                     const std::function<void(const std::string&)>& load) {
  constexpr int64_t kBytes = int64_t{1} << 30;
  const DeviceGuard guard(Device::cpu());  // to another device, the file would go a piece at a time
  const Scratch scratch;
  const std::string path = scratch.write("file", header);
  std::filesystem::resize_file(path,
                               header.size() + kBytes);  // a hole, which takes no room on the disk

  rlim_t pages_in_use = 0;
  std::ifstream("/proc/self/statm") >> pages_in_use;
  rlimit before{};
  getrlimit(RLIMIT_AS, &before);
  const rlimit small{.rlim_cur = pages_in_use * getpagesize() + kBytes / 16,
                     .rlim_max = before.rlim_max};
  setrlimit(RLIMIT_AS, &small);
  CHECK_THROWS_AS(load(path), OutOfMemoryError);
  CHECK_THROWS_WITH(load(path), Mentions(path, "not enough memory"));
  setrlimit(RLIMIT_AS, &before);
}
#endif
#endif
