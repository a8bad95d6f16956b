// Random tensors. Philox is a counter-based generator: block i of the random bits is a function of
// the seed and i alone (core/philox.hpp). So each draw reserves a range of counters, and passes the
// first to the device.
//
// That offset is a scalar operand of the instruction, not part of its structure, so a plan that is
// run again under `compile` draws fresh numbers.
#include "random.hpp"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "philox.hpp"
#include "pointwise.hpp"

namespace wick {

namespace {

// The shared state from which each new thread seeds its generator. A thread locks the mutex once,
// not at every draw.
struct Seeding {
  std::mutex mutex;
  uint64_t seed = 0;        // given to the latest manual_seed
  uint64_t generators = 0;  // how many generators have been seeded from it
  int stream = 0;           // see SeedStreamGuard
  int stream_guards = 0;
};

// Made on first use and never destroyed, so the constructors and destructors of globals may draw.
Seeding& seeding() {
  static Seeding& shared = *new Seeding;
  return shared;
}

// This thread's generator. The seed is hashed with the count of generators, so that no two threads
// draw the same sequence.
RandomState& generator() {
  thread_local RandomState state = [] {
    const std::lock_guard lock(seeding().mutex);
    const uint64_t seed = philox::block(seeding().seed, seeding().generators++).wide(0);
    return RandomState{seed_of_stream(seed, seeding().stream), 0};
  }();
  return state;
}

// A floating-point number is 1.xxx times 2^exponent, with `digits` significant bits. Numbers below
// 2^lowest are subnormal: their spacing stays as it is at 2^lowest.
struct FloatFormat {
  int digits;
  int lowest;
};

FloatFormat format_of(DType dtype) {
  if (dtype == DType::float16) return {11, -14};
  if (dtype == DType::bfloat16) return {8, -126};
  return dtype == DType::float32 ? FloatFormat{24, -126} : FloatFormat{53, -1022};
}

// The greatest number of `dtype` that is at most x.
double round_down(double x, DType dtype) {
  const auto [digits, lowest] = format_of(dtype);
  const double spacing = std::ldexp(1.0, std::max(std::ilogb(x), lowest) - (digits - 1));
  return std::floor(x / spacing) * spacing;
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

// float16 has every integer only up to 2048. Past that, rounding would repeat some integers, leave
// out others, and turn 4095 into 4096.
void require_exact(int64_t value, DType dtype) {
  require_fits(value, dtype);
  if (!is_floating(dtype)) return;
  const int64_t limit = int64_t{1} << format_of(dtype).digits;
  if (value > limit || value < -limit) {
    fail<ValueError>("{} has every integer only up to {}, not up to {}. Use an integer dtype.",
                     dtype, limit, value);
  }
}

DType floating_dtype(const TensorOptions& options) {
  const DType dtype = options.dtype.value_or(DType::float32);
  if (!is_floating(dtype)) fail<DTypeError>("it makes floating tensors, not {}.", dtype);
  return dtype;
}

}  // namespace

std::pair<double, double> representable_within(double low, double high, DType dtype) {
  // For dtypes narrower than float64, `x < 0.7` compares with the nearest float32, 0.69999999. So
  // that value is excluded too.
  const double end =
      dtype == DType::float64 ? high : std::min<double>(high, static_cast<float>(high));
  const double least = -round_down(-low, dtype);
  const double greatest = round_down(std::nextafter(end, -INFINITY), dtype);
  if (least > greatest) fail<ValueError>("{} has no number in [{}, {}).", dtype, low, high);
  return {least, greatest};
}

// The new seed is a block from the end of the seed's sequence, which no draw will reach.
uint64_t seed_of_stream(uint64_t seed, int stream) {
  return stream == 0 ? seed : philox::block(seed, ~static_cast<uint64_t>(stream)).wide(0);
}

SeedStreamGuard::SeedStreamGuard(int stream) {
  const std::lock_guard lock(seeding().mutex);
  seeding().stream = stream;
  ++seeding().stream_guards;
}

SeedStreamGuard::~SeedStreamGuard() {
  const std::lock_guard lock(seeding().mutex);
  if (--seeding().stream_guards == 0) seeding().stream = 0;
}

// The count of generators is reset too, so that the threads which are made after each
// manual_seed(7) draw the same numbers.
void manual_seed(uint64_t seed) {
  RandomState& state = generator();
  const std::lock_guard lock(seeding().mutex);
  state = {seed_of_stream(seed, seeding().stream), 0};
  seeding().seed = seed;
  seeding().generators = 1;  // this thread's generator
}

RandomState get_rng_state() { return generator(); }
void set_rng_state(RandomState state) { generator() = state; }

Tensor rand(const Dims& shape, const TensorOptions& options) {
  const Op op("rand");
  const DType dtype = floating_dtype(options);
  Tensor y = draw(Opcode::uniform, shape, compute_type(dtype), options);
  if (y.dtype() != dtype) {  // truncate to 16 bits, since rounding to nearest could give 1
    const Scalar levels = 1 << format_of(dtype).digits;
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
  require_exact(low, dtype);
  require_exact(high - 1, dtype);
  const uint64_t range = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
  const Tensor steps = draw(Opcode::integers, shape, DType::int64, options, range);
  const Tensor y = evaluate(std::plus(), DType::int64, dtype, steps, Scalar(low));
  return op.result(y.requires_grad_(options.requires_grad));
}

// The permutation that sorts random 64-bit keys is a random permutation.
Tensor randperm(int64_t n, const TensorOptions& options) {
  const Op op("randperm");
  const Tensor keys = draw(Opcode::integers, {n}, DType::int64, options);
  const DType dtype = options.dtype.value_or(DType::int64);
  if (n > 0) require_exact(n - 1, dtype);
  return op.result(keys.sort().indices.to(dtype).requires_grad_(options.requires_grad));
}

}  // namespace wick
