// Promotion, broadcasting and the other checks that all elementwise ops share.
#include "pointwise.hpp"

#include <algorithm>
#include <cmath>

namespace wick {

namespace {

DType natural_dtype(Kind kind) {
  constexpr DType kByKind[] = {DType::bool_, DType::int64, DType::float32, DType::complex64};
  return kByKind[static_cast<int>(kind)];
}

// Combines the dtypes of two groups of operands. `weak` matters only if it is of a higher kind
// (bool < integer < floating < complex). A float keeps its precision on becoming complex.
std::optional<DType> overrule(std::optional<DType> strong, std::optional<DType> weak) {
  if (!strong || !weak) return strong ? strong : weak;
  if (kind_of(*weak) <= kind_of(*strong)) return strong;
  return is_floating(*strong) ? promote_types(*strong, DType::complex64) : weak;
}

}  // namespace

DType result_type(Arguments operands) {
  // Every op calls this, so the usual case has a fast path: the first operand is a floating tensor,
  // and every other is a tensor of the same dtype or a real scalar.
  const View* first = operands[0].view;
  const auto agrees = [first](const Argument& x) {
    return x.view != nullptr ? x.view->dtype == first->dtype : x.scalar->kind() != Kind::complex;
  };
  if (first != nullptr && is_floating(first->dtype) && std::ranges::all_of(operands, agrees)) {
    return first->dtype;
  }

  // Promote within each of the three groups, then combine the groups in order of priority.
  std::optional<DType> of_tensors;
  std::optional<DType> of_zero_dim;
  std::optional<DType> of_numbers;
  for (const Argument& x : operands) {
    auto& group = x.view == nullptr         ? of_numbers
                  : x.view->shape().empty() ? of_zero_dim
                                            : of_tensors;
    const DType dtype = x.view != nullptr ? x.view->dtype : natural_dtype(x.scalar->kind());
    group = group && *group != dtype ? promote_types(*group, dtype) : dtype;
  }
  return *overrule(of_tensors, overrule(of_zero_dim, of_numbers));
}

Device common_device(Arguments operands) {
  const Storage* first = nullptr;
  for (const Argument& x : operands) {
    if (x.view == nullptr) continue;
    const Storage& storage = *x.view->storage;
    if (first == nullptr) first = &storage;
    if (storage.device() != first->device()) {
      fail<DeviceError>("one tensor is on {} and another on {}. Move one with to(device).",
                        first->device(), storage.device());
    }
  }
  return first != nullptr ? first->device() : detail::modes.device;
}

// Converting a complex tensor would drop its imaginary part, so the error gives other advice.
void require_floating(const Tensor& x, const char* advice) {
  if (is_floating(x.dtype())) return;
  fail<DTypeError>("it needs a floating tensor, not {}. {}", x.dtype(),
                   is_complex(x.dtype()) ? "Take its real(), imag() or abs()." : advice);
}

void require_real(DType dtype) {
  if (is_complex(dtype)) fail<DTypeError>("{} has no order: compare abs() or real().", dtype);
}

void require_mask(const Tensor& mask) {
  if (mask.dtype() != DType::bool_) fail<DTypeError>("a mask must be bool, not {}.", mask.dtype());
}

void require_fits(const Scalar& value, DType dtype) {
  if (dtype == DType::bool_ || is_complex(dtype)) return;
  const Scalar low = Scalar::lowest(dtype);
  const Scalar high = Scalar::highest(dtype);
  bool fits = value.imag() == 0;
  if (is_floating(dtype)) {
    fits = fits && (!std::isfinite(value.real()) || std::fabs(value.real()) <= high.real());
  } else if (value.is_integral()) {
    fits = value.integer() >= low.integer() && value.integer() <= high.integer();
  } else {
    fits = fits && std::trunc(value.real()) >= low.real() && value.real() < high.real() + 1;
  }
  if (!fits) fail<ValueError>("{} does not fit in {}.", value, dtype);
}

Tensor map(const Program& program, DType math, DType result, Arguments operands) {
  if (!program.accepts(compute_type(math))) fail<DTypeError>("it is not defined for {}.", math);
  Dims shape;
  for (const Argument& x : operands) {
    if (x.view == nullptr || x.view->shape() == shape) continue;
    shape = shape.empty() ? x.view->shape() : broadcast_shapes(shape, x.view->shape());
  }
  Tensor y = make_tensor(shape, result, common_device(operands));
  map_into(program, math, std::array{argument(y)}, operands);
  return y;
}

void map_into(const Program& program, DType math, Arguments results, Arguments operands) {
  dispatch({.opcode = program.reductions() > 0 ? Opcode::map_reduce : Opcode::elementwise,
            .outputs = results,
            .inputs = operands,
            .program = &program,
            .compute = compute_type(math)});
}

void check_range(Opcode check, const Tensor& x, Scalar low, Scalar high, const Tensor& used) {
  if (x.numel() > 0) emit(check, view_of(used), {argument(x), argument(low), argument(high)});
}

void emit(Opcode opcode, const View& output, std::initializer_list<Argument> inputs) {
  dispatch({.opcode = opcode, .outputs = std::array{Argument(output)}, .inputs = inputs});
}

Tensor as_tensor(const Operand& x, const Tensor& like) {
  if (x.is_tensor()) return x.tensor();
  const DType dtype = compute_type(result_type_of(like, x));
  Tensor y = make_tensor({}, dtype, like.device());
  map_into(Program::identity(), dtype, std::array{argument(y)}, std::array{argument(x)});
  return y;
}

}  // namespace wick
