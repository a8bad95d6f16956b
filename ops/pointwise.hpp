// Running a formula on every element: the machinery behind all elementwise ops.
//
// A *formula* is a lambda that takes `auto`, such as  [](auto dy, auto y) { return dy * y; }.
// Called with Exprs, it builds a Program, which runs as one instruction however many operators it
// has. Called with Tensors, it runs as ordinary ops, which are recorded on the tape. `fused` picks
// between the two, so each derivative is written once, yet is both fast and differentiable again.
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

// The dtype that operands promote to. Tensors with at least one dimension decide it. A 0-dim
// tensor, and after that a scalar, matters only if it is of a higher kind (bool < integer <
// floating < complex). So a float16 vector times 2.5 is float16, but an int64 one gives float32.
DType result_type(Arguments operands);
template <class... Operands>
DType result_type_of(const Operands&... operands) {
  return result_type(std::array{argument(operands)...});
}

// The result dtype of an op such as sqrt: bools and integers give float32.
constexpr DType at_least_float(DType dtype) {
  return kind_of(dtype) < Kind::floating ? DType::float32 : dtype;
}

// The result dtype of a sum, softmax or loss of floats. Under autocast, it is never 16 bits.
inline DType accumulated_type(DType dtype) {
  return detail::modes.autocast && is_floating(dtype) ? compute_type(dtype) : dtype;
}

Device common_device(Arguments operands);  // throws DeviceError if the devices differ
template <class... Operands>
void require_one_device(const Operands&... operands) {
  common_device(std::array{argument(operands)...});
}

void require_floating(const Tensor& x, const char* advice = "Convert with to(DType::float32).");
void require_real(DType dtype);
void require_mask(const Tensor& mask);
void require_fits(const Scalar& value, DType dtype);  // throws ValueError if it would overflow

// Runs `program` on each element of the broadcast operands, and returns a new tensor of dtype
// `result`. The arithmetic is done as for tensors of dtype `math`. Nothing is recorded on the tape.
Tensor map(const Program& program, DType math, DType result, Arguments operands);

// Like `map`, but writes into existing views. The caller must make sure that they do not overlap
// the operands unsafely: see write.hpp.
void map_into(const Program& program, DType math, Arguments results, Arguments operands);

// `map` for a formula, whose program is built on the first call only.
template <class Formula, class... Operands>
Tensor evaluate(Formula formula, DType math, DType result, const Operands&... operands) {
  return map(Program::cached<sizeof...(Operands)>(formula), math, result,
             std::array{argument(operands)...});
}

// `evaluate`, where the arithmetic and the result have the same dtype.
template <class Formula, class... Operands>
Tensor evaluate(Formula formula, DType dtype, const Tensor& first, const Operands&... rest) {
  return evaluate(formula, dtype, dtype, first, rest...);
}

// Raises a Fault of kind `check` unless every element of x is within [low, high]. A GPU, a server
// or `compile` finds the fault only after this call has returned. The fault then becomes a pending
// error (core/failure.hpp) on `used`, the tensor from which the op goes on to compute its result
// and its gradients.
void check_range(Opcode check, const Tensor& x, Scalar low, Scalar high, const Tensor& used);

// A pending error marks a whole storage. So `used` should be a private copy of the indices, and not
// a slice of a dataset, which other threads may be reading.
inline Tensor copy_if_check_is_late(const Tensor& x) {
  return x.device().is_cpu() && detail::modes.queue == nullptr ? x : x.clone();
}

// Emits an instruction that has one output and no program.
void emit(Opcode opcode, const View& output, std::initializer_list<Argument> inputs);

// A scalar as a 0-dim tensor, on a device and of a dtype that can be combined with `like` in an op.
// A tensor is returned unchanged.
Tensor as_tensor(const Operand& x, const Tensor& like);

// The backward function for a derivative of 1, as for either term of a sum.
inline constexpr auto kUnchanged = [](const Tensor& dy) { return dy; };

// Wraps `formula` as a function of a tensor and further tensors or scalars. It usually runs as one
// instruction. If an argument is tracked, as in a second derivative, it runs as ordinary ops so
// that the tape records them. That costs a temporary and a pass over memory for each operator.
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
