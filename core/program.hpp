// Program: what an elementwise instruction does to each element.
//
// A program is a short list of steps, whose arguments are earlier steps. `a + b` is a program with
// one addition, and a whole Adam update is a longer program. So a backend needs only a single
// elementwise kernel. Here is dy * (1 - y * y), the backward function of tanh:
//
//   0: input 0     1: input 1     2: mul 1 1     3: constant 1     4: sub 3 2     5: mul 0 4
//
// Nobody writes steps by hand. A *formula* is a generic lambda. Call it with Exprs in place of
// numbers, and each operator appends its step instead of computing. The program above is
//
//   Program::of<2>([](auto dy, auto y) { return dy * (1 - y * y); })
//
// Read next: ops/pointwise.hpp, which runs formulas on tensors.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>
#include <wick/dtype.hpp>

#include "bytecode.hpp"

namespace wick {

// Each row is a function in scalar_math.hpp: its name, how many arguments it takes, and which
// compute types it exists for.
// clang-format off
#define WICK_SCALAR_OPS(ROW)              \
  ROW(add,          2, kAny)              \
  ROW(sub,          2, kAny)              \
  ROW(mul,          2, kAny)              \
  ROW(weigh,        2, kAny)              \
  ROW(div,          2, kFloat | kComplex) \
  ROW(floor_divide, 2, kInt | kFloat)     \
  ROW(remainder,    2, kInt | kFloat)     \
  ROW(pow,          2, kAny)              \
  ROW(maximum,      2, kInt | kFloat)     \
  ROW(minimum,      2, kInt | kFloat)     \
  ROW(bitwise_and,  2, kInt)              \
  ROW(bitwise_or,   2, kInt)              \
  ROW(bitwise_xor,  2, kInt)              \
  ROW(atan2,        2, kFloat)            \
  ROW(eq,           2, kAny)              \
  ROW(ne,           2, kAny)              \
  ROW(lt,           2, kInt | kFloat)     \
  ROW(le,           2, kInt | kFloat)     \
  ROW(where,        3, kAny)              \
  ROW(neg,          1, kAny)              \
  ROW(abs,          1, kAny)              \
  ROW(conj,         1, kAny)              \
  ROW(sign,         1, kInt | kFloat)     \
  ROW(floor,        1, kFloat)            \
  ROW(ceil,         1, kFloat)            \
  ROW(round,        1, kFloat)            \
  ROW(sqrt,         1, kFloat)            \
  ROW(exp,          1, kFloat | kComplex) \
  ROW(expm1,        1, kFloat)            \
  ROW(log,          1, kFloat)            \
  ROW(log1p,        1, kFloat)            \
  ROW(log2,         1, kFloat)            \
  ROW(log10,        1, kFloat)            \
  ROW(sin,          1, kFloat)            \
  ROW(cos,          1, kFloat)            \
  ROW(tan,          1, kFloat)            \
  ROW(tanh,         1, kFloat)            \
  ROW(erf,          1, kFloat)
// clang-format on

enum class ScalarOp : std::uint8_t {
  input,
  constant,
#define WICK_ROW(name, arity, domain) name,
  WICK_SCALAR_OPS(WICK_ROW)
#undef WICK_ROW

  // Reductions. Each reduces its argument over some dimensions, and broadcasts the result back
  // along them. So x / sum(x) is one program, which only `map_reduce` can run (opcodes.inc).
  sum_over,
  mean_over,
  max_over,
  variance_over,
};

constexpr bool is_reduction(ScalarOp op) { return op >= ScalarOp::sum_over; }

// A row of WICK_SCALAR_OPS, as data. `domain` has a bit for each Kind that the op supports.
struct ScalarOpInfo {
  static constexpr int kInt = 1 << static_cast<int>(Kind::integer);
  static constexpr int kFloat = 1 << static_cast<int>(Kind::floating);
  static constexpr int kComplex = 1 << static_cast<int>(Kind::complex);
  static constexpr int kAny = kInt | kFloat | kComplex;

  const char* name;
  int arity;
  int domain;

  constexpr bool accepts(Kind kind) const { return (domain >> static_cast<int>(kind) & 1) != 0; }

  static constexpr auto table() {
#define WICK_ROW(name, arity, domain) ScalarOpInfo{#name, arity, domain},
    // clang-format off
    return std::array{WICK_ROW(input, 0, kAny) WICK_ROW(constant, 0, kAny)
                      WICK_SCALAR_OPS(WICK_ROW)
                      WICK_ROW(sum_over, 1, kFloat) WICK_ROW(mean_over, 1, kFloat)
                      WICK_ROW(max_over, 1, kFloat) WICK_ROW(variance_over, 1, kFloat)};
    // clang-format on
#undef WICK_ROW
  }
};

inline constexpr auto kScalarOps = ScalarOpInfo::table();
constexpr const ScalarOpInfo& info(ScalarOp op) { return kScalarOps[static_cast<size_t>(op)]; }

// The type that arithmetic on `dtype` is done in.
constexpr DType compute_type(DType dtype) {
  if (kind_of(dtype) <= Kind::integer) return DType::int64;
  return dtype < DType::float32 ? DType::float32 : dtype;
}

// A set of dimensions. Bit 0 stands for the last, bit 1 for the one before it, and so on.
using DimSet = std::uint8_t;
inline constexpr DimSet kLastDim = 1;

struct Step {
  ScalarOp op = ScalarOp::input;
  std::array<int, 3> args{};  // earlier steps
  double constant = 0;
  DimSet dims = 0;  // the dimensions that a reduction reduces

  std::span<const int> arguments() const { return std::span(args).first(info(op).arity); }
};

// A value inside a formula that is being turned into a Program.
class Expr {
 public:
  Expr(std::vector<Step>& steps, int index) : steps_(&steps), index_(index) {}
  Expr(double constant) : constant_(constant) {}

  // Appends a step, or reuses an equal earlier one. At least one argument must not be a constant.
  static Expr apply(ScalarOp op, std::span<const Expr> args, DimSet dims = 0);
  static Expr apply(ScalarOp op, std::initializer_list<Expr> args) {
    return apply(op, std::span(args));
  }
  int index_in(std::vector<Step>& steps) const;  // a constant becomes a step only here

  // The same spellings as Tensor's, so that one formula serves both.
  // clang-format off
  friend Expr operator+(Expr a, Expr b) { return apply(ScalarOp::add, {a, b}); }
  friend Expr operator-(Expr a, Expr b) { return apply(ScalarOp::sub, {a, b}); }
  friend Expr operator*(Expr a, Expr b) { return apply(ScalarOp::mul, {a, b}); }
  friend Expr operator/(Expr a, Expr b) { return apply(ScalarOp::div, {a, b}); }
  friend Expr operator-(Expr x) { return apply(ScalarOp::neg, {x}); }
  friend Expr operator==(Expr a, Expr b) { return apply(ScalarOp::eq, {a, b}); }
  friend Expr operator!=(Expr a, Expr b) { return apply(ScalarOp::ne, {a, b}); }
  friend Expr operator<(Expr a, Expr b) { return apply(ScalarOp::lt, {a, b}); }
  friend Expr operator<=(Expr a, Expr b) { return apply(ScalarOp::le, {a, b}); }
  friend Expr operator>(Expr a, Expr b) { return b < a; }
  friend Expr operator>=(Expr a, Expr b) { return b <= a; }
  friend Expr weigh(Expr w, Expr x) { return apply(ScalarOp::weigh, {w, x}); }
  friend Expr floor_divide(Expr a, Expr b) { return apply(ScalarOp::floor_divide, {a, b}); }
  friend Expr remainder(Expr a, Expr b) { return apply(ScalarOp::remainder, {a, b}); }
  friend Expr pow(Expr a, Expr b) { return apply(ScalarOp::pow, {a, b}); }
  friend Expr maximum(Expr a, Expr b) { return apply(ScalarOp::maximum, {a, b}); }
  friend Expr minimum(Expr a, Expr b) { return apply(ScalarOp::minimum, {a, b}); }
  friend Expr operator&(Expr a, Expr b) { return apply(ScalarOp::bitwise_and, {a, b}); }
  friend Expr operator|(Expr a, Expr b) { return apply(ScalarOp::bitwise_or, {a, b}); }
  friend Expr operator^(Expr a, Expr b) { return apply(ScalarOp::bitwise_xor, {a, b}); }
  friend Expr atan2(Expr y, Expr x) { return apply(ScalarOp::atan2, {y, x}); }
  friend Expr where(Expr c, Expr a, Expr b) { return apply(ScalarOp::where, {c, a, b}); }
  Expr abs() const { return apply(ScalarOp::abs, {*this}); }
  Expr conj() const { return apply(ScalarOp::conj, {*this}); }
  Expr sign() const { return apply(ScalarOp::sign, {*this}); }
  Expr floor() const { return apply(ScalarOp::floor, {*this}); }
  Expr ceil() const { return apply(ScalarOp::ceil, {*this}); }
  Expr round() const { return apply(ScalarOp::round, {*this}); }
  Expr sqrt() const { return apply(ScalarOp::sqrt, {*this}); }
  Expr exp() const { return apply(ScalarOp::exp, {*this}); }
  Expr expm1() const { return apply(ScalarOp::expm1, {*this}); }
  Expr log() const { return apply(ScalarOp::log, {*this}); }
  Expr log1p() const { return apply(ScalarOp::log1p, {*this}); }
  Expr log2() const { return apply(ScalarOp::log2, {*this}); }
  Expr log10() const { return apply(ScalarOp::log10, {*this}); }
  Expr sin() const { return apply(ScalarOp::sin, {*this}); }
  Expr cos() const { return apply(ScalarOp::cos, {*this}); }
  Expr tan() const { return apply(ScalarOp::tan, {*this}); }
  Expr tanh() const { return apply(ScalarOp::tanh, {*this}); }
  Expr erf() const { return apply(ScalarOp::erf, {*this}); }
  Expr sigmoid() const { return 1 / (1 + (-*this).exp()); }
  Expr sum_over(DimSet dims) const { return apply(ScalarOp::sum_over, {this, 1}, dims); }
  Expr mean_over(DimSet dims) const { return apply(ScalarOp::mean_over, {this, 1}, dims); }
  Expr max_over(DimSet dims) const { return apply(ScalarOp::max_over, {this, 1}, dims); }
  Expr variance_over(DimSet dims) const { return apply(ScalarOp::variance_over, {this, 1}, dims); }
  // clang-format on

 private:
  std::vector<Step>* steps_ = nullptr;  // null for a constant
  int index_ = 0;
  double constant_ = 0;
};

class Program {
 public:
  static constexpr int kMaxInputs = 16;
  static constexpr int kMaxOutputs = 8;
  static constexpr int kMaxSteps = 96;

  // `steps` starts with the inputs, in order. Steps that no output needs are dropped. Throws
  // ValueError if the program is malformed or past a limit.
  Program(std::vector<Step> steps, std::vector<int> outputs);

  // `formula` takes Inputs values and returns one, or an array or vector of them.
  template <size_t Inputs, class Formula>
  static Program of(Formula formula) {
    std::vector<Step> steps(Inputs);
    const auto results = [&]<size_t... I>(std::index_sequence<I...>) {
      return formula(Expr(steps, I)...);
    }(std::make_index_sequence<Inputs>());
    if constexpr (std::same_as<decltype(results), const Expr>) {
      return from_results(steps, {&results, 1});
    } else {
      return from_results(steps, results);
    }
  }

  // The same, but built once and never freed, since a queued instruction may point to it.
  template <size_t Inputs, class Formula>
    requires std::is_empty_v<Formula>
  static const Program& cached(Formula formula) {
    static const Program& program = *new Program(of<Inputs>(formula));
    return program;
  }

  // For a caller that has evaluated a formula itself, on Exprs that append to `steps`.
  static Program from_results(std::vector<Step>& steps, std::span<const Expr> results);

  static const Program& identity();  // copies, converts and fills

  // Evaluates this program on Exprs, which inlines it into another. Fusion works this way.
  std::vector<Expr> operator()(std::span<const Expr> inputs) const;

  int inputs() const { return inputs_; }
  std::span<const Step> steps() const { return steps_; }
  std::span<const int> outputs() const { return outputs_; }
  bool accepts(DType compute) const {
    return (domain_ >> static_cast<int>(kind_of(compute)) & 1) != 0;
  }
  // A backend may pass each reduction's result back to the program as an extra input.
  bool has_room_for_reductions() const {
    return inputs_ + reductions_ <= kMaxInputs && reductions_ <= kMaxOutputs;
  }
  bool is_identity() const { return inputs_ == 1 && steps_.size() == 1 && outputs_.size() == 1; }
  // All reductions of a program reduce the same dimensions. The set is empty if there are none.
  DimSet reduced_dims() const { return reduced_dims_; }
  int reductions() const { return reductions_; }
  uint64_t id() const { return id_; }  // unique, so caches can use it as a key
  const Bytecode& bytecode() const { return bytecode_; }

 private:
  void drop_unused_steps();

  std::vector<Step> steps_;
  std::vector<int> outputs_;
  Bytecode bytecode_;
  int inputs_ = 0;
  int domain_ = ScalarOpInfo::kAny;
  DimSet reduced_dims_ = 0;
  int reductions_ = 0;
  uint64_t id_;
};

std::string to_string(const Program& program);  // "mul(a, sub(1, mul(b, b)))"

}  // namespace wick
