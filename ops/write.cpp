// In-place ops. Each behaves as if its right side were copied first, even if the two sides overlap.
//
// Only `copy_` records itself on the tape. When gradients are needed, x += y runs as
// x.copy_(x + y), so every in-place op inherits the derivative of the out-of-place op.
#include "write.hpp"

#include <algorithm>

#include "in_place.hpp"

namespace wick {

namespace {

void check_source(const Tensor& target, const Operand& source) {
  require_one_device(target, source);
  if (source.is_tensor() && !broadcasts_to(source.tensor().shape(), target.shape())) {
    fail<ShapeError>("cannot write {} into {}: the right side must broadcast to the left.",
                     source.tensor().shape(), target.shape());
  }
}

void require_holds(const Tensor& target, DType result) {
  if (kind_of(result) > kind_of(target.dtype())) {
    fail<DTypeError>("the result is {}, which a tensor of {} cannot hold. Use the out-of-place op.",
                     result, target.dtype());
  }
}

// x = formula(x, other). If nothing is recorded, that is one instruction, with no temporary.
// Otherwise the out-of-place op runs, and may save its inputs for the backward pass. So it is given
// copies of any inputs that the write will change.
template <class Formula>
Tensor update(const char* name, const Tensor& x, const Operand& other, Formula formula,
              Kind least_kind = Kind::boolean) {
  const Op op(name, x, other);
  check_source(x, other);
  DType math = result_type_of(x, other);
  if (least_kind == Kind::floating) math = at_least_float(math);
  require_holds(x, math);

  if (write_is_tracked(x, other.tensor())) {
    const bool shares = other.is_tensor() && other.tensor().shares_storage(x);
    return op.result(x.copy_(formula(x.clone(), shares ? other.tensor().clone() : other)));
  }
  const Operand source = without_overlap(x, other);
  begin_write(x);
  map_into(Program::cached<2>(formula), math, std::array{argument(x)},
           std::array{argument(x), argument(source)});
  return op.result(x);
}

// For the rarer in-place ops, which can afford a temporary.
template <class Function>
Tensor update_by(const Op& op, const Tensor& x, Function out_of_place) {
  const Tensor result = out_of_place(x.requires_grad() ? x.clone() : x);
  require_holds(x, result.dtype());
  return op.result(x.copy_(result));
}

}  // namespace

void require_writable(const Tensor& target) {
  if (view_of(target).storage->is_read_only()) {
    fail<ValueError>("the tensor is over const memory, from from_blob. Write to a clone().");
  }
}

void begin_write(const Tensor& target) {
  const View& view = view_of(target);
  require_writable(target);
  if (view.layout.overlaps_itself()) {
    fail<ValueError>(
        "several elements of the tensor ({}, strides {}) are one place in memory, as after "
        "expand(). Write to a clone().",
        view.shape(), view.layout.strides);
  }
  view.storage->bump_version();
}

Operand without_overlap(const Tensor& target, const Operand& source, bool elementwise) {
  if (!source.is_tensor()) return source;
  const View& from = view_of(source.tensor());
  const bool is_safe =
      !from.may_overlap(view_of(target)) || (elementwise && from.is_same(view_of(target)));
  return is_safe ? source : source.tensor().clone();
}

Tensor Tensor::copy_(const Operand& source) const {
  const Op op("copy_", *this, source);
  // Unlike other ops, `copy_` accepts a source on another device.
  const bool crosses = source.is_tensor() && source.tensor().device() != device();
  const Operand from = without_overlap(*this, crosses ? source.tensor().to(device()) : source);
  check_source(*this, from);
  if (!from.is_tensor()) require_fits(from.scalar(), dtype());
  const bool is_tracked = write_is_tracked(*this, from.tensor());

  begin_write(*this);
  // A scalar is converted from a type that can hold it: 0.5 must become true, though truncating it
  // to an integer would give 0.
  const DType math = from.is_tensor() ? from.tensor().dtype() : result_type_of(*this, from);
  const bool is_fraction = !from.is_tensor() && is_floating(math) && !is_floating(dtype());
  map_into(Program::identity(), is_fraction ? DType::float64 : math, std::array{argument(*this)},
           std::array{argument(from)});
  if (is_tracked) record_write("copy_", *this, from.tensor());
  return op.result(*this);
}

Tensor& Tensor::operator=(const Operand& values) && {
  require_one_device(*this, values);
  Operand source = values;
  while (source.is_tensor() && source.tensor().dim() > dim() && source.tensor().size(0) == 1) {
    source = source.tensor().squeeze(0);  // as in NumPy, a [1, n] fits in an [n]
  }
  copy_(source);
  return *this;
}

Tensor Tensor::fill_(Scalar value) const {
  const Op op("fill_", *this);
  return op.result(copy_(value));
}

Tensor Tensor::add_(const Operand& other) const {
  return update("add_", *this, other, std::plus());
}
Tensor Tensor::sub_(const Operand& other) const {
  return update("sub_", *this, other, std::minus());
}

Tensor Tensor::mul_(const Operand& other) const {
  return update("mul_", *this, other, std::multiplies());
}

Tensor Tensor::div_(const Operand& other) const {
  return update("div_", *this, other, std::divides(), Kind::floating);
}

Tensor Tensor::relu_() const {
  return update_by(Op("relu_", *this), *this, [](const Tensor& x) { return x.relu(); });
}

Tensor Tensor::clamp_(std::optional<Scalar> min, std::optional<Scalar> max) const {
  return update_by(Op("clamp_", *this), *this, [&](const Tensor& x) { return x.clamp(min, max); });
}

Tensor Tensor::masked_fill_(const Tensor& mask, const Operand& value) const {
  return update_by(Op("masked_fill_", *this, mask, value), *this,
                   [&](const Tensor& x) { return x.masked_fill(mask, value); });
}

// The obvious design is one `elementwise` instruction for each group. But a model has many small
// parameters, and on a GPU each would cost a launch, which takes longer than its arithmetic. So
// consecutive groups are collected into one `foreach` instruction, until a group cannot join it.
// A strided or 16-bit group still gets a separate `elementwise`.
int64_t update_each(const Program& program, std::span<const Tensor> tensors,
                    std::span<const Scalar> scalars) {
  const size_t written = program.outputs().size();
  const size_t group_size = static_cast<size_t>(program.inputs()) - scalars.size();
  detail::PooledVector<Argument> outputs;
  detail::PooledVector<Argument> inputs;
  outputs.reserve(tensors.size());
  inputs.reserve(tensors.size() + scalars.size());

  int64_t instructions = 0;
  const auto emit_groups = [&](Opcode opcode) {
    if (outputs.empty()) return;
    ++instructions;
    inputs.insert(inputs.end(), scalars.begin(), scalars.end());
    dispatch({.opcode = opcode,
              .outputs = outputs,
              .inputs = inputs,
              .program = &program,
              .compute = compute_type(outputs[0].view->dtype)});
    outputs.clear();
    inputs.clear();
  };

  for (size_t first = 0; first < tensors.size(); first += group_size) {
    const std::span<const Tensor> group = tensors.subspan(first, group_size);
    const View& leader = view_of(group[0]);
    if (leader.layout.numel() == 0) continue;
    for (const Tensor& target : group.first(written)) begin_write(target);

    const bool is_plain = std::all_of(group.begin(), group.end(), [&](const Tensor& x) {
      return view_of(x).dtype == compute_type(leader.dtype) && layout_of(x).is_contiguous();
    });
    // The groups of a `foreach` run in parallel, so parameters that share memory need separate
    // instructions. A storage can be shared only if several tensors hold it, or if the user has a
    // pointer to it.
    const Queue* queue = detail::modes.queue;
    const bool is_queued = queue != nullptr && queue->holds(*leader.storage);
    const bool may_share =
        leader.storage.use_count() > (is_queued ? 2 : 1) || leader.storage->is_exposed();
    const auto collides = [&](const Argument& earlier) {
      return earlier.view->may_overlap(leader);
    };
    constexpr size_t kMostInputs = 4096;  // keeps one instruction to a size that can be queued
    const bool joins = is_plain && !outputs.empty() && inputs.size() < kMostInputs &&
                       outputs[0].view->dtype == leader.dtype &&
                       outputs[0].view->storage->device() == leader.storage->device() &&
                       !(may_share && std::any_of(outputs.begin(), outputs.end(), collides));
    if (!joins) emit_groups(Opcode::foreach);
    for (const Tensor& x : group.first(written)) outputs.push_back(argument(x));
    for (const Tensor& x : group) inputs.push_back(argument(x));
    if (!is_plain) emit_groups(Opcode::elementwise);
  }
  emit_groups(Opcode::foreach);
  return instructions;
}

}  // namespace wick
