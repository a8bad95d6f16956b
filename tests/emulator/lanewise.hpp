// Turns the maths of one thread into an instruction for a warp.
//
//   lanewise([](float a, float b) { return a + b; })
//
// is all of add.f32. The lambda's own types say how to read the registers and write the result.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>
#include <utility>

#include "decode.hpp"
#include "warp.hpp"

namespace wick::emulator {

template <class T>
T from_bits(uint64_t bits) {
  if constexpr (std::is_same_v<T, bool>) {
    return (bits & 1) != 0;
  } else if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<double>(bits);
  } else {
    return static_cast<T>(bits);
  }
}

// A signed value is extended with its sign, as PTX asks when the register is wider than the type.
template <class T>
uint64_t to_bits(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<uint32_t>(value);
  } else if constexpr (std::is_same_v<T, double>) {
    return std::bit_cast<uint64_t>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

template <class T>
T flushed(T x, const Instruction& instruction) {
  if constexpr (std::is_floating_point_v<T>) {
    if (instruction.flushes && std::fpclassify(x) == FP_SUBNORMAL) return std::copysign(T{0}, x);
  }
  return x;
}

template <class T>
T saturated(T x, const Instruction& instruction) {
  if constexpr (std::is_floating_point_v<T>) {
    if (instruction.saturates) return x > 0 ? std::min(x, T{1}) : T{0};  // NaN becomes 0 too
  }
  return x;
}

template <class Maths, class... Inputs, size_t... I>
void run_lanes(const Instruction& instruction, Warp& warp, Mask lanes, std::index_sequence<I...>) {
  const std::array inputs = {warp.read(instruction.operands[I + 1]).data()...};
  Register& output = warp.write(instruction.operands[0]);

  // The usual case is a loop that the compiler can vectorize. Lanes never depend on each other,
  // even where the output is one of the inputs.
  if (lanes == kAllLanes && !instruction.flushes && !instruction.saturates) {
#pragma omp simd
    for (int lane = 0; lane < kWarpSize; ++lane) {
      output[lane] = to_bits(Maths{}(from_bits<Inputs>(inputs[I][lane])...));
    }
    return;
  }
  for (const int lane : Lanes(lanes)) {
    const auto y = Maths{}(flushed(from_bits<Inputs>(inputs[I][lane]), instruction)...);
    output[lane] = to_bits(saturated(flushed(y, instruction), instruction));
  }
}

template <class Maths, class Output, class... Inputs>
Operation operation_of(Output (Maths::* /*call*/)(Inputs...) const) {
  const Instruction::Run run = [](const Instruction& instruction, Warp& warp, Mask lanes) {
    run_lanes<Maths, Inputs...>(instruction, warp, lanes, std::index_sequence_for<Inputs...>());
  };
  return {run, 1 + sizeof...(Inputs)};
}

template <class Maths>
Operation lanewise(Maths /*maths*/) {
  return operation_of(&Maths::operator());
}

// Each calls decode(T{}), with T the C++ type for a PTX one, if it is of the right kind.

template <class Decode>
Operation with_integer(std::string_view type, Decode decode) {
  if (type == "s16") return decode(int16_t{});
  if (type == "s32") return decode(int32_t{});
  if (type == "s64") return decode(int64_t{});
  if (type == "u16" || type == "b16") return decode(uint16_t{});
  if (type == "u32" || type == "b32") return decode(uint32_t{});
  if (type == "u64" || type == "b64") return decode(uint64_t{});
  return {};
}

template <class Decode>
Operation with_floating(std::string_view type, Decode decode) {
  if (type == "f32") return decode(float{});
  if (type == "f64") return decode(double{});
  return {};
}

template <class Decode>
Operation with_number(std::string_view type, Decode decode) {
  return type.starts_with('f') ? with_floating(type, decode) : with_integer(type, decode);
}

// Only loads, stores and conversions know single bytes.
template <class Decode>
Operation with_number_or_byte(std::string_view type, Decode decode) {
  if (type == "s8") return decode(int8_t{});
  if (type == "u8" || type == "b8") return decode(uint8_t{});
  return with_number(type, decode);
}

}  // namespace wick::emulator
