// Random tensors. Each draw reserves a range of Philox counters and hands its start to the device.
//
// That start is a scalar of the instruction, not part of its structure, so a plan that is run
// again under `compile` draws fresh numbers.
#include <atomic>
#include <wick/random.hpp>

#include "philox.hpp"
#include "pointwise.hpp"

namespace wick {

namespace {

std::atomic<uint64_t> latest_seed = 0;
std::atomic<uint64_t> generators_made = 0;

// A thread starts from the latest manual_seed, scrambled with a count so that no two start alike.
RandomState& generator() {
  thread_local RandomState state{philox::block(latest_seed, generators_made++).wide(0)};
  return state;
}

Tensor draw(Opcode opcode, const Dims& shape, DType dtype, const TensorOptions& options,
            uint64_t range = 0) {
  Tensor y = make_tensor(shape, dtype, options.device.value_or(current_device()));
  RandomState& state = generator();
  const Scalar seed = static_cast<int64_t>(state.seed);  // scalars carry the bits as signed
  const Scalar offset = static_cast<int64_t>(state.offset);
  if (opcode == Opcode::integers) {
    emit(opcode, view_of(y), {seed, offset, Scalar(static_cast<int64_t>(range))});
  } else {
    emit(opcode, view_of(y), {seed, offset});
  }
  constexpr int64_t kBlockBytes = sizeof(philox::Block);
  state.offset +=
      static_cast<uint64_t>((y.numel() * size_of(dtype) + kBlockBytes - 1) / kBlockBytes);
  return y;
}

DType floating_dtype(const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(DType::float32);
  if (!is_floating(dtype)) fail<DTypeError>("it makes floating tensors, not {}.", dtype);
  return dtype;
}

}  // namespace

void manual_seed(uint64_t seed) {
  generator() = {seed, 0};
  latest_seed = seed;
}

RandomState get_rng_state() { return generator(); }
void set_rng_state(RandomState state) { generator() = state; }

Tensor rand(const Dims& shape, const TensorOptions& options) {
  const Op op("rand");
  const DType dtype = floating_dtype(options);
  Tensor y = draw(Opcode::uniform, shape, compute_type(dtype), options);
  if (y.dtype() != dtype) {  // cut off the bits that do not fit, since rounding could give 1
    const Scalar levels = dtype == DType::float16 ? 2048 : 256;
    y = evaluate([](auto u, auto n) { return (u * n).floor() / n; }, dtype, y, levels);
  }
  return op.result(y.requires_grad_(options.requires_grad));
}

Tensor randn(const Dims& shape, const TensorOptions& options) {
  const Op op("randn");
  const DType dtype = floating_dtype(options);
  const Tensor y = draw(Opcode::normal, shape, compute_type(dtype), options).to(dtype);
  return op.result(y.requires_grad_(options.requires_grad));
}

Tensor rand_like(const Tensor& like, const TensorOptions& options) {
  return rand(like.shape(), options_like(like, options));
}

Tensor randn_like(const Tensor& like, const TensorOptions& options) {
  return randn(like.shape(), options_like(like, options));
}

Tensor randint(int64_t low, int64_t high, const Dims& shape, const TensorOptions& options) {
  const Op op("randint");
  if (low >= high) fail<ValueError>("there is no integer in [{}, {}).", low, high);
  const DType dtype = options.dtype.value_or(DType::int64);
  require_fits(low, dtype);
  require_fits(high - 1, dtype);
  const uint64_t range = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const Tensor steps = draw(Opcode::integers, shape, DType::int64, options, range);
  const Tensor y = evaluate(std::plus(), DType::int64, dtype, steps, Scalar(low));
  return op.result(y.requires_grad_(options.requires_grad));
}

// The order that sorts random 64-bit keys is a random order.
Tensor randperm(int64_t n, const TensorOptions& options) {
  const Op op("randperm");
  const Tensor keys = draw(Opcode::integers, {n}, DType::int64, options);
  const DType dtype = options.dtype.value_or(DType::int64);
  if (n > 0) require_fits(n - 1, dtype);
  return op.result(keys.sort().indices.to(dtype).requires_grad_(options.requires_grad));
}

}  // namespace wick
