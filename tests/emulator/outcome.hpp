// Watching code that may end its process, as a fault does.
#pragma once

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <functional>

#include "testing.hpp"

namespace wick::testing {

// Runs `work` in a child process. Returns what the child printed, followed by
// the name of the signal that ended it: nothing at all if it went well.
inline std::string outcome_of(const std::function<void()>& work) {
  std::array<int, 2> pipe_ends{};
  REQUIRE(pipe(pipe_ends.data()) == 0);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    for (const int number : {SIGABRT, SIGSEGV}) std::signal(number, SIG_DFL);  // Catch2 took them
    dup2(pipe_ends[1], STDERR_FILENO);
    [&]() noexcept { work(); }();
    _exit(0);
  }
  close(pipe_ends[1]);
  std::string outcome;
  for (char letter = 0; read(pipe_ends[0], &letter, 1) == 1;) outcome += letter;
  close(pipe_ends[0]);
  int status = 0;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) ? outcome + strsignal(WTERMSIG(status)) : outcome;
}

}  // namespace wick::testing
