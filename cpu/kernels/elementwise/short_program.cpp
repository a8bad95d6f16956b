// An instruction on one short row, whose addresses and scalars never change: a frozen layer.
//
// A layer of 64 units on one sample is 100 ns of arithmetic. The tile machine would spend as long
// again on finding out where its operands are, and the blocked product on tiles that it cannot
// fill. Here all that is settled once, and a run is a list of calls:
//
//   bias + row times matrix -> tanh, straight into the output
//
// The maths is the tile machine's own (lanes.hpp). It takes whole groups of lanes, so a ragged row
// is read past its end, into the spare bytes that the real-time backend gives every storage.
#include <algorithm>

#include "kernels.hpp"
#include "loops/elements.hpp"
#include "loops/packets.hpp"
#include "math/lanes.hpp"
#include "parallel.hpp"

namespace wick::cpu {

namespace {

constexpr int64_t kLongest = 4096;  // elements; past this, the other kernels' overhead is lost
constexpr int kMostVectors = 8;

// x [depth] times w [depth, columns], whose rows are contiguous.
template <class T>
struct RowProduct {
  const T* x = nullptr;
  int64_t x_step = 0;
  const T* w = nullptr;
  int64_t w_stride = 0;
  int64_t depth = 0;
  const T* bias = nullptr;  // what the sums start from, if not 0
};

// Some vectors of y. A multiply-add takes about four cycles and two can start in each, so it takes
// eight separate sums to keep the processor busy. Fewer vectors get several sums each.
template <class T, int kVectors>
void multiply_row(T* y, const RowProduct<T>& product, int64_t column) {
  constexpr int kTurns = (kMostVectors + kVectors - 1) / kVectors;
  const auto [x, x_step, w, w_stride, depth, bias] = product;
  Packet<T> sums[kTurns][kVectors] = {};
  if (bias != nullptr) {
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      sums[0][v] = simd::ploadu<Packet<T>>(bias + column + v * kPacketSize<T>);
    }
  }
  const auto add = [&, x = x, x_step = x_step, w = w + column, w_stride = w_stride](int turn,
                                                                                    int64_t p) {
    const Packet<T> factor = simd::pset1<Packet<T>>(x[p * x_step]);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      const auto weights = simd::ploadu<Packet<T>>(w + p * w_stride + v * kPacketSize<T>);
      sums[turn][v] = simd::pmadd(factor, weights, sums[turn][v]);
    }
  };
  int64_t p = 0;
  for (; p + kTurns <= depth; p += kTurns) {
#pragma GCC unroll 8
    for (int turn = 0; turn < kTurns; ++turn) add(turn, p + turn);
  }
  for (; p < depth; ++p) add(0, p);
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
#pragma GCC unroll 8
    for (int turn = kTurns - 1; turn > 0; --turn) {  // as a tree, so that few wait for another
      sums[(turn - 1) / 2][v] = simd::padd(sums[(turn - 1) / 2][v], sums[turn][v]);
    }
    simd::pstoreu(y + column + v * kPacketSize<T>, sums[0][v]);
  }
}

template <class T, int... kIndex>
constexpr auto row_kernels(std::integer_sequence<int, kIndex...>) {
  return std::array{multiply_row<T, kIndex + 1>...};
}

// A row times a matrix, or a matrix times a column, if the matrix lies as `multiply_row` wants it.
template <class T>
std::optional<RowProduct<T>> as_row_product(const Instruction& in) {
  const int64_t last = in.output().layout.rank() - 1;
  const int64_t length = in.output().layout.numel();
  for (const bool is_row : {true, false}) {
    const View& x = in.input(is_row ? 0 : 1);
    const View& w = in.input(is_row ? 1 : 0);
    const int64_t along = is_row ? last : last - 1;  // the result's dimension
    const int64_t deep = is_row ? last - 1 : last;   // in w, the one that is summed over
    if (in.output().shape()[along] != length || (length > 1 && w.layout.strides[along] != 1))
      continue;
    return RowProduct<T>{reinterpret_cast<const T*>(x.data()), x.layout.strides[along],
                         reinterpret_cast<const T*>(w.data()), w.layout.strides[deep],
                         w.shape()[deep]};
  }
  return std::nullopt;
}

// Whether step i adds an input to the product, which is step 0, and nothing else reads that.
bool adds_bias(const Program& program, size_t i) {
  const std::span<const Step> steps = program.steps();
  const auto reads_product = [](const Step& step) {
    return std::ranges::count(std::span(step.args).first(info(step.op).arity), 0) > 0;
  };
  const Step& step = steps[i];
  return step.op == ScalarOp::add && step.args[0] == 0 && step.args[1] != 0 &&
         steps[step.args[1]].op == ScalarOp::input &&
         std::ranges::count_if(steps, reads_product) == 1 &&
         std::ranges::count(program.outputs(), 0) == 0;
}

// One step of the program. All its operands are whole rows, even a constant.
template <class T>
struct Call {
  void (*kernel)(const Call& call, int64_t length);
  T* y;
  std::array<const T*, 3> x;
};

template <ScalarOp kOp, class T>
[[gnu::flatten]] void map_row(const Call<T>& call, int64_t length) {
  if constexpr (info(kOp).accepts(kind_of(dtype_for<T>()))) {
    T* const y = call.y;
    const auto [a, b, c] = call.x;
    for (int64_t i = 0; i < length; i += kLanes) apply_lanes<kOp>(y + i, a + i, b + i, c + i);
  }
}

#define WICK_ROW(name, arity, domain) map_row<ScalarOp::name, T>,
template <class T>
constexpr decltype(Call<T>::kernel) kRowMaps[] = {nullptr, nullptr, WICK_SCALAR_OPS(WICK_ROW)};
#undef WICK_ROW

template <class T>
[[gnu::flatten]] void multiply_add_row(const Call<T>& call, int64_t length) {
  const auto [a, b, c] = call.x;
  for (int64_t i = 0; i < length; i += kLanes) {
    fill_lanes(call.y + i, [a = a + i, b = b + i, c = c + i](int k) { return a[k] * b[k] + c[k]; });
  }
}

template <class T>
[[gnu::flatten]] void sigmoid_row(const Call<T>& call, int64_t length) {
  for (int64_t i = 0; i < length; i += kLanes) {
    fill_lanes(call.y + i, [x = call.x[0] + i](int k) { return 1 / (1 + exponential(-x[k])); });
  }
}

// The kernel that gives `step` its value, and the steps that it reads. A value takes some ten
// cycles to pass from one call to the next through memory, which is more than most arithmetic
// takes. So the two chains that gates are made of, a b + c and the sigmoid 1 / (1 + e^-x), are one
// call each.
template <class T>
auto kernel_for(std::span<const Step> steps, const Step& step)
    -> std::pair<decltype(Call<T>::kernel), std::array<int, 3>> {
  using enum ScalarOp;
  const auto operand = [&](const Step& of, int i) -> const Step& { return steps[of.args[i]]; };
  const auto is_one = [](const Step& x) { return x.op == constant && x.constant == 1; };
  for (const int i : {0, 1}) {
    const Step& term = operand(step, i);
    if (step.op == add && term.op == mul) {
      return {multiply_add_row<T>, {term.args[0], term.args[1], step.args[1 - i]}};
    }
  }
  const Step& sum = operand(step, 1);
  const Step& power = operand(sum, 1);
  if (step.op == div && is_one(operand(step, 0)) && sum.op == add && is_one(operand(sum, 0)) &&
      power.op == exp && operand(power, 0).op == neg) {
    return {sigmoid_row<T>, {operand(power, 0).args[0]}};
  }
  return {kRowMaps<T>[static_cast<int>(step.op)], step.args};
}

template <class T>
class ShortProgram {
 public:
  // `inputs` feed the program, after the product if there is one.
  ShortProgram(const Instruction& in, std::span<const Argument> inputs,
               const std::optional<RowProduct<T>>& product)
      : product_(product), length_(in.output().layout.numel()), padded_(round_up(length_, kLanes)) {
    const Program& program = in.program != nullptr ? *in.program : Program::identity();
    const std::span<const Step> steps = program.steps();
    registers_ = std::make_shared<std::vector<Group>>(steps.size() * padded_ / kLanes);
    const size_t first_input = product ? 1 : 0;
    std::vector<T*> rows;  // where each step's value is
    for (size_t i = 0; i < steps.size(); ++i) {
      T*& row = rows.emplace_back((*registers_)[i * padded_ / kLanes].lanes);
      if (steps[i].op == ScalarOp::constant) {
        std::fill_n(row, padded_, static_cast<T>(steps[i].constant));
      } else if (steps[i].op == ScalarOp::input && i >= first_input) {
        row = take_input(row, inputs[i - first_input]);
      }
    }

    // A result of whole groups is computed straight into its output, and any other is copied there.
    std::vector<bool> is_placed(steps.size());
    for (size_t k = 0; k < in.outputs.size(); ++k) {
      const int step = program.outputs()[k];
      T* const y = reinterpret_cast<T*>(in.output(k).data());
      const bool is_computed = info(steps[step].op).arity > 0 || (product && step == 0);
      if (length_ == padded_ && is_computed && !is_placed[step]) {
        rows[step] = y;
        is_placed[step] = true;
      } else {
        copies_.emplace_back(y, rows[step]);
      }
    }

    // Backwards from the results, so that a step whose work another call has taken on is left out.
    std::vector<bool> is_needed(steps.size());
    for (const int step : program.outputs()) is_needed[step] = true;
    product_row_ = rows[0];
    for (size_t i = steps.size(); i-- > 0;) {
      if (!is_needed[i] || info(steps[i].op).arity == 0) continue;
      if (product && adds_bias(program, i)) {
        product_->bias = rows[steps[i].args[1]];
        product_row_ = rows[i];
        continue;
      }
      const auto [kernel, args] = kernel_for<T>(steps, steps[i]);
      for (const int arg : args) is_needed[arg] = true;
      calls_.push_back({kernel, rows[i], {rows[args[0]], rows[args[1]], rows[args[2]]}});
    }
    std::ranges::reverse(calls_);
  }

  void operator()() const {
    for (const auto& [row, number] : numbers_) std::fill_n(row, padded_, *number);
    static constexpr auto kRowKernels =
        row_kernels<T>(std::make_integer_sequence<int, kMostVectors>());
    for (int64_t j = 0; product_ && j < length_; j += kMostVectors * kPacketSize<T>) {
      const int64_t vectors =
          std::min<int64_t>(ceil_div(length_ - j, kPacketSize<T>), kMostVectors);
      kRowKernels[vectors - 1](product_row_, *product_, j);
    }
    for (const Call<T>& call : calls_) call.kernel(call, padded_);
    for (const auto& [y, row] : copies_) copy_row(y, row, length_);
  }

 private:
  struct alignas(64) Group {
    T lanes[kLanes];
  };

  // Returns where the input's row is: in its tensor, or else in the `spare` register.
  T* take_input(T* spare, const Argument& x) {
    if (x.view == nullptr) {
      std::fill_n(spare, padded_, scalar_as<T>(*x.scalar));
      return spare;
    }
    T* const values = reinterpret_cast<T*>(x.view->data());
    if (x.view->layout.numel() == length_) return values;
    numbers_.emplace_back(spare, values);
    return spare;
  }

  std::optional<RowProduct<T>> product_;
  T* product_row_;
  int64_t length_;
  int64_t padded_;
  std::shared_ptr<std::vector<Group>> registers_;  // shared, so that the calls survive a copy
  std::vector<std::pair<T*, const T*>> numbers_;   // inputs of one element, to spread over a row
  std::vector<Call<T>> calls_;
  std::vector<std::pair<T*, const T*>> copies_;  // to an output, from a register
};

}  // namespace

Prepared prepare_short(const Instruction& in) {
  const bool is_product = in.opcode == Opcode::matmul;
  const DType dtype = in.output().dtype;
  const int64_t length = in.output().layout.numel();
  if ((!is_product && (in.opcode != Opcode::elementwise || length > kLongest)) ||
      (dtype != DType::float32 && dtype != DType::float64) ||
      (in.program != nullptr && in.compute != dtype)) {
    return nullptr;
  }

  // Every operand is one plain row, or one number. No output is an input, by its address: two
  // temporaries may be one place in the arena, but never while both are in use.
  const std::span<const Argument> inputs = in.inputs.subspan(is_product ? 2 : 0);
  const auto is_plain = [&](const Argument& x) {
    return x.view == nullptr || (x.view->dtype == dtype && x.view->layout.is_contiguous() &&
                                 (x.view->layout.numel() == length || x.view->layout.numel() == 1));
  };
  const auto is_read = [&](const Argument& y) {
    return std::ranges::any_of(inputs, [&](const Argument& x) {
      return x.view != nullptr && x.view->data() == y.view->data();
    });
  };
  if (!std::ranges::all_of(in.outputs, is_plain) || !std::ranges::all_of(inputs, is_plain) ||
      std::ranges::any_of(in.outputs, is_read)) {
    return nullptr;
  }

  Prepared prepared;
  with_float_type(dtype, [&]<class T>(T) {
    const auto product = is_product ? as_row_product<T>(in) : std::nullopt;
    if (product || !is_product) prepared = ShortProgram<T>(in, inputs, product);
  });
  return prepared;
}

}  // namespace wick::cpu
