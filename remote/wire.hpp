// The wire: requests and instructions as bytes. docs/remote.md has the protocol on one page.
//
//   frame      length, then any number of messages; an empty frame is a heartbeat
//   message    length, kind, fields
//
// A length is four bytes. Every other integer takes as few as it needs, since most are sizes and
// strides. A storage travels as an id that the client chose, and never as an address.
//
// A Reader trusts nothing: it throws rather than read past its end or give a value out of range.
#pragma once

#include <bit>
#include <functional>
#include <string_view>
#include <variant>
#include <vector>

#include "instruction.hpp"

namespace wick::remote {

static_assert(std::endian::native == std::endian::little, "elements travel as they lie in memory");

inline constexpr std::uint32_t kVersion = 1;
inline constexpr size_t kLengthBytes = 4;
inline constexpr size_t kMaxFrame = 1 << 20;
inline constexpr int64_t kChunk = 256 << 10;  // a large copy goes in pieces of this size

enum class Request : std::uint8_t {
  create,   // id, bytes
  release,  // id
  write,    // id, offset, data
  run,      // instruction
  queue,    // instruction, to be held back until `launch`
  launch,
  reset_peak_memory,
  empty_cache,
  // Only these are answered.
  read,  // id, offset, bytes
  synchronize,
  ping,
  stats,
};

// After `ok` comes what was asked for, and after the others the text of an error.
enum class Reply : std::uint8_t { ok, device_error, value_error, index_error, out_of_memory };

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
  Writer& instruction(const Instruction& in, const std::function<int64_t(Storage&)>& id_of);

  // The message so far. Its length counts `data` more bytes, which the caller sends after it.
  ByteSpan finish(size_t data = 0);

 private:
  void append(ByteSpan bytes) { bytes_.insert(bytes_.end(), bytes.begin(), bytes.end()); }
  void scalar(const Scalar& value);
  void program(const Program& value);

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
  Program program();

 private:
  ByteSpan rest_;
};

// An instruction as it was sent, with the operands that it points to. It is yet to be validated.
struct DecodedInstruction {
  using FindStorage = std::function<std::shared_ptr<Storage>(int64_t id)>;
  DecodedInstruction(Reader& in, const FindStorage& find);
  DecodedInstruction(const DecodedInstruction&) = delete;
  DecodedInstruction& operator=(const DecodedInstruction&) = delete;

  Instruction instruction;  // but for its origin and program, which must outlive a plan
  std::vector<std::variant<View, Scalar>> operands;
  std::vector<Argument> arguments;
};

inline std::string_view as_text(ByteSpan bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace wick::remote
