// How the library starts a thread of its own, inside a program that is not its own.
//
// A new thread inherits two settings from the thread that starts it, and both would do harm:
//
//   signals    The system gives a signal to any thread that has not blocked it. A program that
//              blocks SIGTERM in its threads, to wait for it in one, would be killed through ours.
//   affinity   Workers of a thread that is pinned to one core would all crowd onto that core.
#pragma once

#include <functional>
#include <thread>

namespace wick {

// The thread blocks all signals but those of its own faults and of a profiler, and may use the
// process's cores.
std::jthread start_thread(std::function<void(const std::stop_token&)> body);

}  // namespace wick
