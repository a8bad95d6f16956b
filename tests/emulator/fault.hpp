// Faults: what the emulator does when a program breaks one of CUDA's rules, or asks for something
// that the emulator does not know.
//
// A real driver returns an error code, which a test that expects some other error could swallow.
// So a fault prints its reason and aborts. Only what a correct program may meet, such as a lack of
// memory, comes back as a code.
#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <stdexcept>

namespace wick::emulator {

// An exception at first, so that each caller can add what it knows: the thread, the kernel.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Values>
[[noreturn]] void fault(fmt::format_string<Values...> message, Values&&... values) {
  throw Fault(fmt::format(message, std::forward<Values>(values)...));
}

[[noreturn]] inline void abort_with(const Fault& fault, const char* function) {
  fmt::print(stderr, "wick emulator: fault in {}: {}\n", function, fault.what());
  std::abort();
}

}  // namespace wick::emulator
