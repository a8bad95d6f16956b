// Floating-point arithmetic. The host's is IEEE 754 like the GPU's, so the bits agree.
//
// The exceptions are the `.approx` instructions, which a GPU gets right only to a few units in the
// last place, and which are as exact here as the host's maths library.
#include "lanewise.hpp"

namespace wick::emulator {
namespace {

// NaN loses to any number, and -0 is less than +0.
template <class T>
T minimum(T a, T b) {
  if (a == b) return std::signbit(a) ? a : b;
  return a < b || b != b ? a : b;
}

template <class T>
Operation decode_exact(std::string_view opcode) {
  if (opcode == "add") return lanewise([](T a, T b) { return a + b; });
  if (opcode == "sub") return lanewise([](T a, T b) { return a - b; });
  if (opcode == "mul") return lanewise([](T a, T b) { return a * b; });
  if (opcode == "div") return lanewise([](T a, T b) { return a / b; });
  if (opcode == "fma" || opcode == "mad") {
    return lanewise([](T a, T b, T c) { return std::fma(a, b, c); });
  }
  if (opcode == "rcp") return lanewise([](T a) { return 1 / a; });
  if (opcode == "sqrt") return lanewise([](T a) { return std::sqrt(a); });
  if (opcode == "neg") return lanewise([](T a) { return -a; });
  if (opcode == "abs") return lanewise([](T a) { return std::fabs(a); });
  if (opcode == "min") return lanewise([](T a, T b) { return minimum(a, b); });
  if (opcode == "max") return lanewise([](T a, T b) { return -minimum(-a, -b); });
  // The sign comes from the first operand, where C++ takes it from the second.
  if (opcode == "copysign") return lanewise([](T a, T b) { return std::copysign(b, a); });
  return {};
}

template <class T>
Operation decode_approximate(std::string_view opcode) {
  if (opcode == "rsqrt") return lanewise([](T a) { return 1 / std::sqrt(a); });
  if (opcode == "ex2") return lanewise([](T a) { return std::exp2(a); });
  if (opcode == "lg2") return lanewise([](T a) { return std::log2(a); });
  if (opcode == "sin") return lanewise([](T a) { return std::sin(a); });
  if (opcode == "cos") return lanewise([](T a) { return std::cos(a); });
  if (opcode == "tanh") return lanewise([](T a) { return std::tanh(a); });
  return decode_exact<T>(opcode);
}

}  // namespace

Operation decode_floating(Mnemonic& mnemonic, Instruction& instruction) {
  return with_floating(mnemonic.type(), [&]<class T>(T) {
    take_rounding(mnemonic, instruction);
    instruction.flushes = mnemonic.take("ftz");
    instruction.saturates = mnemonic.take("sat");
    return mnemonic.take_any({"approx", "full"}).empty() ? decode_exact<T>(mnemonic.opcode)
                                                         : decode_approximate<T>(mnemonic.opcode);
  });
}

}  // namespace wick::emulator
