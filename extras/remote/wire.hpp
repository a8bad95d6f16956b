// The wire format: requests and instructions as bytes. docs/remote.md has the whole protocol.
//
//   frame      length, then any number of messages; an empty frame is a heartbeat
//   message    length, kind, fields
//
// A length is four bytes. Every other integer is a varint, which takes as few bytes as it needs,
// since most are small sizes and strides. A storage is sent as an id that the client chose, never
// as an address.
//
// A Reader trusts nothing: it throws rather than read past its end or give a value out of range.
#pragma once

#include <bit>
#include <functional>
#include <string_view>
#include <vector>

#include "encoding.hpp"
#include "failure.hpp"

namespace wick::remote {

static_assert(std::endian::native == std::endian::little, "elements travel as they lie in memory");

inline constexpr std::uint32_t kVersion = 3;
inline constexpr size_t kLengthBytes = 4;
inline constexpr size_t kMaxFrame = 1 << 20;
inline constexpr int64_t kChunk = 256 << 10;  // a large copy goes in pieces of this size

enum class Request : std::uint8_t {
  create,   // id, bytes
  release,  // id
  write,    // id, offset, data
  run,      // instruction
  queue,    // instruction, to be held back until `launch`
  launch,   // the thread whose queue it is
  reset_peak_memory,
  empty_cache,
  thread,  // the number of the client thread that makes the following requests
  // Only the requests below get a reply.
  read,  // id, offset, bytes
  synchronize,
  ping,
  stats,
  opcodes,     // for each opcode: its description if the server accepts it, or else ""
  skipped,     // for each storage with skipped updates: its id, whether it is lost, and the count
  unreported,  // the failures that no thread has been told of
};

enum class Reply : std::uint8_t { ok, failed };  // followed by the result, or by a Failure

// Two builds agree on an opcode if they give it the same number and the same description.
inline std::string description_of(Opcode opcode) {
  return std::string(info(opcode).name) + ": " + info(opcode).operands;
}

inline constexpr int64_t kLongestList = 1 << 15;  // storages in one reply to `skipped`

using Bytes = std::vector<std::byte>;
using ByteSpan = std::span<const std::byte>;

// Builds one message at a time.
class Writer {
 public:
  template <class Kind>
  Writer& start(Kind kind) {
    bytes_.resize(kLengthBytes);
    return integer(static_cast<int64_t>(kind));
  }
  Writer& integer(int64_t value);
  Writer& real(double value);
  Writer& text(std::string_view value);
  Writer& failure(const Failure& value);
  Writer& instruction(const Instruction& in, const std::function<int64_t(Storage&)>& id_of);

  // Returns the message, with a length that counts `data` more bytes, which the caller sends next.
  ByteSpan finish(size_t data = 0);

 private:
  class InstructionWriter;

  void append(ByteSpan bytes) { bytes_.insert(bytes_.end(), bytes.begin(), bytes.end()); }

  Bytes bytes_;
};

class Reader {
 public:
  explicit Reader(ByteSpan bytes = {}) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }
  ByteSpan take(size_t count);
  ByteSpan rest() { return take(rest_.size()); }
  Reader message();

  int64_t integer();
  int64_t integer(int64_t low, int64_t high, const char* what);
  template <class Enum>
  Enum choice(Enum last, const char* what) {
    return static_cast<Enum>(integer(0, static_cast<int64_t>(last), what));
  }
  double real();
  std::string_view text();
  Failure failure();
  Scalar scalar();
  Program program();

 private:
  ByteSpan rest_;
};

inline std::string_view as_text(ByteSpan bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace wick::remote
