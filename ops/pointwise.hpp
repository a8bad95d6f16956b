// Running a formula on every element: the machinery behind all elementwise ops.
//
// A formula is a lambda that takes `auto`, such as  [](auto dy, auto y) { return dy * y; }.
// Called with Exprs it yields a Program, which is one instruction however long it is. Called
// with Tensors it is ordinary ops, which go on the tape. `fused` picks between the two, so each
// derivative is written once, and is both fast and differentiable again.
//
// Read next: fused.hpp, for ops that have a kernel of their own.
#pragma once

#include <wick/op.hpp>
#include <wick/ops.hpp>

#include "backend.hpp"
#include "check.hpp"
#include "tensor_impl.hpp"

namespace wick {

inline Argument argument(const Tensor& x) { return view_of(x); }
inline Argument argument(const Scalar& x) { return x; }
inline Argument argument(const Operand& x) {
  return x.is_tensor() ? argument(x.tensor()) : argument(x.scalar());
}

using Arguments = std::span<const Argument>;

// The dtype that operands promote to. Tensors with dimensions decide it; a 0-dim tensor, and
// after that a number, has a say only if it is of a higher kind.
DType result_type(Arguments operands);
template <class... Operands>
DType result_type_of(const Operands&... operands) {
  return result_type(std::array{argument(operands)...});
}

// What an op such as sqrt gives: integers become float32.
constexpr DType at_least_float(DType dtype) {
  return kind_of(dtype) < Kind::floating ? DType::float32 : dtype;
}

// The dtype of a sum, softmax or loss of floats. Under autocast, these are never 16 bits.
inline DType accumulated_type(DType dtype) {
  return detail::modes.autocast && is_floating(dtype) ? compute_type(dtype) : dtype;
}

Device common_device(Arguments operands);  // throws DeviceError if there are two
template <class... Operands>
void require_one_device(const Operands&... operands) {
  common_device(std::array{argument(operands)...});
}

void require_floating(const Tensor& x, const char* advice = "Convert with to(DType::float32).");
void require_real(DType dtype);
void require_mask(const Tensor& mask);
void require_fits(const Scalar& value, DType dtype);  // throws ValueError if it would overflow

// A new tensor of dtype `result`, holding `program` of the broadcast operands, computed as for
// tensors of dtype `math`. Like the other functions here it leaves nothing on the tape.
Tensor map(const Program& program, DType math, DType result, Arguments operands);

// The same, into existing views. It trusts its caller about overlap: see write.hpp.
void map_into(const Program& program, DType math, Arguments results, Arguments operands);

// `map` for a formula, whose program is built on the first call only.
template <class Formula, class... Operands>
Tensor evaluate(Formula formula, DType math, DType result, const Operands&... operands) {
  return map(Program::cached<sizeof...(Operands)>(formula), math, result,
             std::array{argument(operands)...});
}

// The same, where the arithmetic and the result have one dtype.
template <class Formula, class... Operands>
Tensor evaluate(Formula formula, DType dtype, const Tensor& first, const Operands&... rest) {
  return evaluate(formula, dtype, dtype, first, rest...);
}

// A Fault of kind `check` unless every element of x is within [low, high]. Where that is found
// late, it spoils `used`: the tensor that the op goes on to compute its result and its gradients
// from.
void check_range(Opcode check, const Tensor& x, Scalar low, Scalar high, const Tensor& used);

// A late failure marks a whole storage. So `used` should be a private copy of the indices, and not
// the dataset that they are a slice of, which other threads may be reading.
inline Tensor copy_if_check_is_late(const Tensor& x) {
  return x.device().is_cpu() && detail::modes.queue == nullptr ? x : x.clone();
}

// Emits an instruction that has one output and no program.
void emit(Opcode opcode, const View& output, std::initializer_list<Argument> inputs);

// A number as a 0-dim tensor that can meet `like` in an op.
Tensor as_tensor(const Operand& x, const Tensor& like);

// The rule of an input whose slope is 1, such as either term of a sum.
inline constexpr auto kUnchanged = [](const Tensor& dy) { return dy; };

// `formula` as a function of a tensor and further tensors or numbers. As ordinary ops it costs a
// temporary and a pass over memory for each operator, so it runs that way only to be recorded.
template <class Formula>
auto fused(Formula formula) {
  // The constraint lets `wrt` see how many values the formula takes.
  return [formula](const Tensor& first, const auto&... rest) -> Tensor
           requires requires { formula(first, as_tensor(rest, first)...); }
  {
    if (detail::is_tracked(first) || (detail::is_tracked(detail::tensor_in(rest)) || ...)) {
      return formula(first, as_tensor(rest, first)...);
    }
    return evaluate(formula, result_type_of(first, rest...), first, rest...);
  };
}

}  // namespace wick
