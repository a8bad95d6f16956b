// The loops for one step on narrow elements. narrow_step.hpp has the idea.
#include "narrow_step.hpp"

#include "loops/conversions.hpp"
#include "math/lanes.hpp"

namespace wick::cpu {

namespace {

// One argument of the step: a row in memory, or else one value for every column.
template <class Stored, class T>
struct Source {
  // `lanes` was filled with `value` at the start.
  void load(T* lanes, int64_t row, int64_t column) const {
    if (data != nullptr) convert_row(lanes, 1, data + row * row_stride + column, 1, kLanesOf<T>);
  }

  const Stored* data = nullptr;
  int64_t row_stride = 0;
  T value{};
};

template <ScalarOp kOp, class Stored, class T>
[[gnu::flatten]] void sweep(Block y, std::array<Source<Stored, T>, 3> args, int64_t rows,
                            int64_t columns) {
  alignas(64) T lanes[3][kLanesOf<T>];
  for (int k = 0; k < 3; ++k) std::fill_n(lanes[k], kLanesOf<T>, args[k].value);
  for (int64_t row = 0; row < rows; ++row) {
    Stored* out = reinterpret_cast<Stored*>(y.data) + row * y.row_stride;
    for (int64_t column = 0; column < columns; column += kLanesOf<T>) {
      for (int k = 0; k < info(kOp).arity; ++k) args[k].load(lanes[k], row, column);
      T result[kLanesOf<T>];
      apply_lanes<kOp>(result, lanes[0], lanes[1], lanes[2]);
      convert_row(out + column, 1, result, 1, kLanesOf<T>);
    }
  }
}

// Runs the program's last step, if it is one of kOps.
template <class Stored, class T, ScalarOp... kOps>
int64_t run(const Program& program, const Block* blocks, int64_t rows, int64_t columns) {
  using Compute = std::conditional_t<scalar::kIsFloat<T>, T, int64_t>;
  const Block& y = blocks[0];
  const Step& step = program.steps().back();
  std::array<Source<Stored, T>, 3> args;
  for (int k = 0; k < info(step.op).arity; ++k) {
    const Step& from = program.steps()[step.args[k]];
    if (info(from.op).arity > 0) return 0;
    auto value = scalar::convert<Compute>(from.constant);
    if (from.op == ScalarOp::input) {
      const Block& x = blocks[1 + step.args[k]];
      if (x.dtype == y.dtype && x.stride == 1) {
        args[k] = {reinterpret_cast<const Stored*>(x.data), x.row_stride};
        continue;
      }
      if (x.stride != 0 || x.row_stride != 0) return 0;
      load(&value, x, 1);
    }
    if (!scalar::kIsFloat<T> && value != 0 && value != 1) return 0;  // it must be a bool too
    args[k].value = static_cast<T>(value);
  }
  const int64_t whole = columns - columns % kLanesOf<T>;
  for (const auto& [op, kernel] : {std::pair(kOps, &sweep<kOps, Stored, T>)...}) {
    if (op != step.op) continue;
    kernel(y, args, rows, whole);
    return whole;
  }
  return 0;
}

template <class Stored>
int64_t run_floats(const Program& program, const Block* blocks, int64_t rows, int64_t columns) {
  using enum ScalarOp;
  return run<Stored, float, add, sub, mul, div, maximum, minimum, neg, abs, floor, ceil, round,
             sqrt, nan_to_num>(program, blocks, rows, columns);
}

}  // namespace

int64_t run_narrow_step(const Program& program, DType compute, const Block* blocks, int64_t rows,
                        int64_t columns) {
  if (program.outputs().size() != 1 || blocks[0].stride != 1 || columns < 64) return 0;
  if (blocks[0].dtype == DType::bfloat16 && compute == DType::float32) {
    return run_floats<BFloat16>(program, blocks, rows, columns);
  }
  if (blocks[0].dtype == DType::float16 && compute == DType::float32) {
    return run_floats<Eigen::half>(program, blocks, rows, columns);
  }
  if (blocks[0].dtype == DType::bool_ && compute == DType::int64) {
    using enum ScalarOp;
    return run<bool, std::uint8_t, eq, ne, where, bitwise_and, bitwise_or, bitwise_xor>(
        program, blocks, rows, columns);
  }
  return 0;
}

}  // namespace wick::cpu
