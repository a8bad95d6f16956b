// A save that fails midway. A limit on the size of files stands in for a full disk.
#pragma once

#include <sys/resource.h>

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
