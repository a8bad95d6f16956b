// Writing messages and reading them back. wire.hpp has the idea.
#include "wire.hpp"

#include <complex>
#include <cstring>

#include "check.hpp"

namespace wick::remote {

namespace {

constexpr int64_t kView = 4;  // an operand starts with this, or with the Kind of a scalar
constexpr int64_t kMostOperands = 8192;

template <class T>
T read_raw(Reader& in) {
  T value;
  std::memcpy(&value, in.take(sizeof(T)).data(), sizeof(T));
  return value;
}

std::variant<View, Scalar> read_operand(Reader& in, const DecodedInstruction::FindStorage& find) {
  const int64_t tag = in.integer(0, kView, "kind of operand");
  if (tag == kView) {
    View view{find(in.integer()), in.choice(DType::complex128, "dtype"), {}};
    view.layout.offset = in.integer();
    for (int64_t rank = in.integer(0, kMaxRank, "rank"); rank > 0; --rank) {
      view.layout.shape.push_back(in.integer());
      view.layout.strides.push_back(in.integer());
    }
    return view;
  }
  const auto kind = static_cast<Kind>(tag);
  if (kind == Kind::boolean) return Scalar(in.integer() != 0);
  if (kind == Kind::integer) return Scalar(in.integer());
  const double real = in.real();
  return kind == Kind::floating ? Scalar(real) : Scalar(std::complex(real, in.real()));
}

}  // namespace

// 0, -1, 1, -2, ... become 0, 1, 2, 3, ..., so that a small negative stride is short too. That
// goes out seven bits at a time, lowest first, and the eighth bit says that more follow.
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

void Writer::program(const Program& value) {
  integer(std::ssize(value.steps()));
  for (const Step& step : value.steps()) {
    integer(static_cast<int64_t>(step.op));
    for (int i = 0; i < info(step.op).arity; ++i) integer(step.args[i]);
    if (step.op == ScalarOp::constant) real(step.constant);
  }
  integer(std::ssize(value.outputs()));
  for (const int output : value.outputs()) integer(output);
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
  }
  std::vector<int> outputs(integer(1, Program::kMaxOutputs, "count of results"));
  for (int& output : outputs) output = step_number();
  return {std::move(steps), std::move(outputs)};
}

void Writer::scalar(const Scalar& value) {
  integer(static_cast<int64_t>(value.kind()));
  value.is_integral() ? integer(value.integer()) : real(value.real());
  if (value.kind() == Kind::complex) real(value.imag());
}

Writer& Writer::instruction(const Instruction& in, const std::function<int64_t(Storage&)>& id_of) {
  text(in.origin != nullptr ? in.origin : "");
  integer(static_cast<int64_t>(in.opcode)).integer(static_cast<int64_t>(in.compute));
  integer(in.tf32 ? 1 : 0).integer(std::ssize(in.outputs)).integer(std::ssize(in.inputs));
  for (const auto arguments : {in.outputs, in.inputs}) {
    for (const Argument& argument : arguments) {
      if (argument.view == nullptr) {
        scalar(*argument.scalar);
        continue;
      }
      const auto& [storage, dtype, layout] = *argument.view;
      integer(kView).integer(id_of(*storage)).integer(static_cast<int64_t>(dtype));
      integer(layout.offset).integer(layout.rank());
      for (int64_t d = 0; d < layout.rank(); ++d)
        integer(layout.shape[d]).integer(layout.strides[d]);
    }
  }
  if (in.program != nullptr) program(*in.program);
  return *this;
}

DecodedInstruction::DecodedInstruction(Reader& in, const FindStorage& find) {
  instruction.opcode = in.choice(static_cast<Opcode>(kOpcodeCount - 1), "opcode");
  instruction.compute = in.choice(DType::complex128, "dtype");
  instruction.tf32 = in.integer() != 0;
  const int64_t outputs = in.integer(0, kMostOperands, "count of outputs");
  const int64_t inputs = in.integer(0, kMostOperands, "count of inputs");

  operands.reserve(outputs + inputs);  // so that they stay where the arguments point
  arguments.reserve(outputs + inputs);
  for (int64_t i = 0; i < outputs + inputs; ++i) {
    std::visit([this](const auto& operand) { arguments.emplace_back(operand); },
               operands.emplace_back(read_operand(in, find)));
  }
  instruction.outputs = std::span(arguments).first(outputs);
  instruction.inputs = std::span(arguments).last(inputs);
}

}  // namespace wick::remote
