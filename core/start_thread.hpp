// How the library starts its threads without disturbing the program that embeds it.
//
// A new thread inherits two settings from the thread that starts it, and both would do harm:
//
//   signal mask   The system delivers a signal to any thread that has not blocked it. A program may
//                 block SIGTERM in all its threads, to wait for it in one. If Wick's threads left
//                 SIGTERM unblocked, it would reach one of them and kill the program.
//   affinity      If the starting thread is pinned to one core, all workers would share that core.
#pragma once

#include <functional>
#include <thread>

namespace wick {

// The new thread blocks all signals except its own faults and the profiler's SIGPROF. It may
// run on any of the process's cores.
std::jthread start_thread(std::function<void(const std::stop_token&)> body);

}  // namespace wick
