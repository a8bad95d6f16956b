// Fuzzes all that a server does with a frame: the decoder, the validator, and then the compiler
// and the CPU's kernels, with whatever gets through.
//
// An error for the client is the right answer to nearly every input. A finding is a sanitizer's
// report, a large allocation, a slow input, or memory that outlives the client.
#include <cstring>
#include <random>

#include "fuzz.hpp"
#include "interpreter.hpp"

using namespace wick;
using namespace wick::remote;

extern "C" size_t LLVMFuzzerMutate(uint8_t* bytes, size_t size, size_t room);

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  set_num_threads(1);
  Host host{.device = Device::cpu(), .memory_limit = 32 << 10};
  {
    int answers = 0;
    Interpreter interpreter(
        host, [&](ByteSpan /*message*/, ByteSpan /*data*/) { ++answers; }, [] { return true; });
    interpreter.run(std::as_bytes(std::span(bytes, size)));
    answers = 0;
    interpreter.run(Writer().start(Request::synchronize).finish());
    fuzz::require(answers == 1);
  }
  fuzz::require(host.memory == 0 && memory_stats().live_bytes == 0);
  empty_cache();  // so that AddressSanitizer sees each block freed
  return 0;
}

// Most changes to a frame break a length, and then nothing after it is read. So usually change
// the inside of one message, and put its length right. Often that is a nudge to one small integer.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* bytes, size_t size, size_t room, unsigned seed) {
  std::minstd_rand random(seed);
  std::vector<std::pair<size_t, uint32_t>> bodies;
  for (size_t at = 0; at + kLengthBytes < size;) {
    uint32_t length = 0;
    std::memcpy(&length, bytes + at, kLengthBytes);
    at += kLengthBytes;
    if (length > size - at) break;
    if (length > 0) bodies.emplace_back(at, length);
    at += length;
  }
  if (bodies.empty() || size > room || random() % 8 == 0)
    return LLVMFuzzerMutate(bytes, size, room);

  // Of two messages the longer, since it is the likelier to be an instruction.
  const auto [at, length] =
      std::max(bodies[random() % bodies.size()], bodies[random() % bodies.size()],
               [](const auto& a, const auto& b) { return a.second < b.second; });
  if (random() % 2 == 0) {
    bytes[at + random() % length] = random() % 20;
    return size;
  }
  const std::vector<uint8_t> after(bytes + at + length, bytes + size);
  const auto changed =
      static_cast<uint32_t>(LLVMFuzzerMutate(bytes + at, length, room - at - after.size()));
  std::memcpy(bytes + at - kLengthBytes, &changed, kLengthBytes);
  std::ranges::copy(after, bytes + at + changed);
  return at + changed + after.size();
}
