// Serializes and deserializes messages. wire.hpp describes the format.
#include "wire.hpp"

#include <complex>
#include <cstring>

#include "check.hpp"

namespace wick::remote {

namespace {

template <class T>
T read_raw(Reader& in) {
  T value;
  std::memcpy(&value, in.take(sizeof(T)).data(), sizeof(T));
  return value;
}

}  // namespace

// A zigzag varint, as in Protocol Buffers. Zigzag maps 0, -1, 1, -2, ... to 0, 1, 2, 3, ..., so
// that a small negative stride is short too. The result is written seven bits to a byte, lowest
// first, and a byte's top bit says that more bytes follow.
Writer& Writer::integer(int64_t value) {
  uint64_t bits = static_cast<uint64_t>(value) << 1 ^ static_cast<uint64_t>(value >> 63);
  for (; bits >= 0x80; bits >>= 7) bytes_.push_back(static_cast<std::byte>(bits | 0x80));
  bytes_.push_back(static_cast<std::byte>(bits));
  return *this;
}

int64_t Reader::integer() {
  uint64_t bits = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint64_t>(take(1)[0]);
    bits |= (byte & 0x7F) << shift;
    if (byte < 0x80) return static_cast<int64_t>(bits >> 1 ^ -(bits & 1));
  }
  fail<ValueError>("an integer in a message is longer than 64 bits.");
}

int64_t Reader::integer(int64_t low, int64_t high, const char* what) {
  const int64_t value = integer();
  if (value < low || value > high) {
    fail<ValueError>("a message gives {} as the {}, which must be from {} to {}.", value, what, low,
                     high);
  }
  return value;
}

Writer& Writer::real(double value) {
  append(std::as_bytes(std::span(&value, 1)));
  return *this;
}

double Reader::real() { return read_raw<double>(*this); }

Writer& Writer::text(std::string_view value) {
  integer(std::ssize(value)).append(std::as_bytes(std::span(value)));
  return *this;
}

std::string_view Reader::text() { return as_text(take(integer(0, kMaxFrame, "length of a text"))); }

ByteSpan Writer::finish(size_t data) {
  const auto length = static_cast<std::uint32_t>(bytes_.size() - kLengthBytes + data);
  std::memcpy(bytes_.data(), &length, kLengthBytes);
  return bytes_;
}

Reader Reader::message() { return Reader(take(read_raw<std::uint32_t>(*this))); }

ByteSpan Reader::take(size_t count) {
  if (count > rest_.size()) fail<ValueError>("a message is cut off.");
  const ByteSpan taken = rest_.first(count);
  rest_ = rest_.subspan(count);
  return taken;
}

Writer& Writer::failure(const Failure& value) {
  return integer(static_cast<int64_t>(value.type)).text(value.message);
}

Failure Reader::failure() {
  return {choice(Failure::Type::out_of_memory, "type of error"), std::string(text())};
}

// Encodes the names, programs, scalars and storages of an instruction: see core/encoding.hpp.
class Writer::InstructionWriter {
 public:
  InstructionWriter(Writer& out, const std::function<int64_t(Storage&)>& id_of)
      : out_(out), id_of_(id_of) {}

  void integer(int64_t value) { out_.integer(value); }
  void name(const char* text) { out_.text(text != nullptr ? text : ""); }
  std::pair<int64_t, int64_t> locate(const View& view) {
    return {id_of_(*view.storage), view.layout.offset};
  }

  void scalar(const Scalar& value) {
    integer(static_cast<int64_t>(value.kind()));
    value.is_integral() ? out_.integer(value.integer()) : out_.real(value.real());
    if (value.kind() == Kind::complex) out_.real(value.imag());
  }

  // A program is sent as one string, so the server can look it up among those it has decoded.
  void program(const Program* value) {
    if (value == nullptr) return name(nullptr);
    Writer body;
    body.bytes_.reserve(4 * value->steps().size() + 32);
    body.integer(std::ssize(value->steps()));
    for (const Step& step : value->steps()) {
      body.integer(static_cast<int64_t>(step.op));
      for (int i = 0; i < info(step.op).arity; ++i) body.integer(step.args[i]);
      if (step.op == ScalarOp::constant) body.real(step.constant);
      if (is_reduction(step.op)) body.integer(step.dims);
    }
    body.integer(std::ssize(value->outputs()));
    for (const int output : value->outputs()) body.integer(output);
    out_.text(as_text(body.bytes_));
  }

 private:
  Writer& out_;
  const std::function<int64_t(Storage&)>& id_of_;
};

Writer& Writer::instruction(const Instruction& in, const std::function<int64_t(Storage&)>& id_of) {
  InstructionWriter writer(*this, id_of);
  encoding::encode(in, writer);
  return *this;
}

Scalar Reader::scalar() {
  const Kind kind = choice(Kind::complex, "kind of scalar");
  if (kind == Kind::boolean) return integer() != 0;
  if (kind == Kind::integer) return integer();
  const double part = real();
  return kind == Kind::floating ? Scalar(part) : Scalar(std::complex(part, real()));
}

Program Reader::program() {
  const auto step_number = [this] {
    return static_cast<int>(integer(0, Program::kMaxSteps, "number of a step"));
  };
  std::vector<Step> steps(integer(1, Program::kMaxSteps, "count of steps"));
  for (Step& step : steps) {
    step.op = choice(static_cast<ScalarOp>(kScalarOps.size() - 1), "op of a step");
    for (int i = 0; i < info(step.op).arity; ++i) step.args[i] = step_number();
    if (step.op == ScalarOp::constant) step.constant = real();
    if (is_reduction(step.op)) step.dims = integer(1, UINT8_MAX, "set of dimensions");
  }
  std::vector<int> outputs(integer(1, Program::kMaxOutputs, "count of results"));
  for (int& output : outputs) output = step_number();
  return {std::move(steps), std::move(outputs)};
}

}  // namespace wick::remote
