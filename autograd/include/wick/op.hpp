// Op: how an op names itself and leaves its derivative on the tape.
//
// Every op in Wick has this form, and so can yours (see custom_function.hpp):
//
//   Op op("mul", a, b);                    // errors and the trace now know the name
//   Tensor y = ...;                        // compute, leaving nothing on the tape
//   return op.record(y,
//       wrt(a, [](const Tensor& dy, const Tensor& b) { return dy * b; }, b),
//       wrt(b, [](const Tensor& dy, const Tensor& a) { return dy * a; }, a));
//
// `wrt` ("with respect to") takes an input, a *rule*, and the tensors that the rule needs;
// `saved_result` stands for y. The rule is the textbook's vector-Jacobian product: given dy, the
// gradient of the loss with respect to y, it returns the gradient with respect to the input. It is
// kept only if that input requires a gradient, so nothing is saved in vain. It may return a
// gradient of the broadcast shape or of a promoted dtype: the engine sums and converts it.
//
// Rules capture no tensors. Saving them lets Wick notice a later in-place write. And y owns its
// rule, so if the rule captured y, neither could ever be freed. Rules are made of ordinary ops, so
// they have derivatives too.
//
// If an op has several results, or the gradients of its inputs share work, give it one rule for all
// of them. For the two results a + b and a * b:
//
//   const auto rule = [](const BackwardContext& context, const Tensor& a, const Tensor& b) {
//     const Tensor d_sum = context.grad_output(0);
//     const Tensor d_product = context.grad_output(1);
//     return std::vector{d_sum + d_product * b, d_sum + d_product * a};
//   };
//   return op.record(std::vector{sum, product}, wrt_all({a, b}, rule, a, b));
//
// Read next: autograd/tape.hpp, for what `record` leaves behind.
#pragma once

#include <span>
#include <tuple>
#include <wick/modes.hpp>
#include <wick/pool.hpp>
#include <wick/tensor.hpp>

namespace wick {

struct Node;

namespace detail {
class CustomCall;
struct JointRule;
}  // namespace detail

// Among a rule's needs, `saved_result` stands for the op's result, and `saved_result[i]` for one of
// several.
struct SavedResult {
  constexpr SavedResult operator[](int64_t i) const { return {i}; }  // result number i
  int64_t index = 0;
};
inline constexpr SavedResult saved_result{};

// The first argument of a rule given to `wrt_all`. It is valid until the rule returns.
class BackwardContext {
 public:
  BackwardContext(const detail::JointRule& joint, std::vector<Tensor> gradients,
                  std::vector<bool> is_needed)
      : joint_(&joint), gradients_(std::move(gradients)), is_needed_(std::move(is_needed)) {}

  // The gradient of one result, or of each. It is zeros for a result that the loss does not depend
  // on; to skip the work on those zeros, ask `has_grad_output` first.
  Tensor grad_output(size_t result = 0) const;
  std::vector<Tensor> grad_outputs() const;
  bool has_grad_output(size_t result) const;

  // If this is false, the rule may return Tensor() for that input.
  bool needs_input_grad(size_t input) const;

 private:
  friend class detail::CustomCall;

  const detail::JointRule* joint_;
  std::vector<Tensor> gradients_;  // undefined where none arrived
  std::vector<bool> is_needed_;
};

namespace detail {

inline constexpr int64_t kNoResult = -1;

// A value that a rule will need.
struct Saved {
  Operand value;
  uint64_t version = 0;              // of its storage, when it was saved
  int64_t result_index = kNoResult;  // if it is a result of the op, which one
};
using SavedList = PooledVector<Saved>;

// The way back from a result to one input.
struct Edge {
  std::shared_ptr<Node> input;
  std::function<Tensor(const Tensor& dy, const Saved* saved)> rule;
  SavedList saved;
};
using Edges = PooledVector<Edge>;

// The rule of `wrt_all`, which returns a gradient for each input.
using JointFunction = std::function<std::vector<Tensor>(const BackwardContext&, const Saved*)>;

// NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): used within one expression
inline const Tensor& tensor_in(const Tensor& tensor) { return tensor; }
inline const Tensor& tensor_in(const Operand& operand) { return operand.tensor(); }

// Whether an op on `x` must be recorded.
inline bool is_tracked(const Tensor& x) { return modes.grad && x.defined() && x.requires_grad(); }

const std::shared_ptr<Node>& node_of(const Tensor& x);  // null unless x requires a gradient
Saved save(const Operand& value, std::span<const Tensor> results);
Saved save(SavedResult which, std::span<const Tensor> results);

// An optional tensor that was left out is saved as a number, whose `tensor()` is undefined too.
inline Saved save(const Tensor& x, std::span<const Tensor> results) {
  return x.defined() ? save(Operand(x), results) : Saved{0};
}

// Gives `result` a new node with these edges, if its dtype can have a gradient.
void attach(const Tensor& result, const char* name, Edges edges);

// Records one op with these results and inputs, of which at least one is tracked.
void attach_joint(std::span<const Tensor> results, const char* name,
                  const std::vector<Tensor>& inputs, JointFunction rule, SavedList saved);

// A rule gets an Operand back as an Operand, and anything else as a Tensor.
template <class T>
const auto& unpack(const Saved& saved) {
  if constexpr (std::same_as<T, Operand>) {
    return saved.value;
  } else {
    return saved.value.tensor();
  }
}

// Whether a rule can be called with `first` and then these saved values.
template <class Rule, class First, class... Needs>
concept Takes = std::is_invocable_v<const Rule&, const First&,
                                    decltype(unpack<Needs>(std::declval<const Saved&>()))...>;

// The values that a rule needs, until they are saved. Tensors are held by reference, so that the
// forward function of a custom function can still assign to them.
template <class... Needs>
using NeedList =
    std::tuple<std::conditional_t<std::same_as<Needs, SavedResult>, SavedResult, const Needs&>...>;

template <class... Needs>
SavedList save_all(const std::tuple<Needs...>& needs, std::span<const Tensor> results) {
  SavedList saved;
  saved.reserve(sizeof...(Needs));
  std::apply([&](const auto&... need) { (saved.push_back(save(need, results)), ...); }, needs);
  return saved;
}

// The tape stores all rules as one type, so a rule is wrapped to take its needs from an array.
template <class... Needs, class Rule, size_t... I>
auto taking_array(const Rule& rule, std::index_sequence<I...>) {
  return [rule](const auto& dy, [[maybe_unused]] const Saved* saved) -> decltype(auto) {
    return rule(dy, unpack<Needs>(saved[I])...);
  };
}

// What `wrt` returns. It holds references, so it lives only as long as the call to `record`.
template <class Rule, class... Needs>
struct Derivative {
  const Tensor& input;
  Rule rule;
  NeedList<Needs...> needs;

  void add_to(Edges& edges, const Tensor& result) const {
    if (!is_tracked(input)) return;
    Edge edge{node_of(input), {}, save_all(needs, {&result, 1})};
    edge.rule = taking_array<Needs...>(rule, std::index_sequence_for<Needs...>());
    edges.push_back(std::move(edge));
  }
};

// What `wrt_all` returns.
template <class Rule, class... Needs>
struct JointDerivative {
  std::vector<Tensor> inputs;
  Rule rule;
  NeedList<Needs...> needs;

  void attach_to(std::span<const Tensor> results, const char* name) const {
    bool is_any_tracked = false;
    for (const Tensor& x : inputs) is_any_tracked = is_any_tracked || is_tracked(x);
    if (!is_any_tracked) return;
    JointFunction wrapped = taking_array<Needs...>(rule, std::index_sequence_for<Needs...>());
    attach_joint(results, name, inputs, std::move(wrapped), save_all(needs, results));
  }
};

}  // namespace detail

// The gradient with respect to `input` is rule(dy, needs...).
template <class Input, class Rule, class... Needs>
auto wrt(const Input& input, Rule rule, const Needs&... needs) {
  constexpr bool kFits = detail::Takes<Rule, Tensor, Needs...>;
  static_assert(kFits, "wrt(x, f, saved...): f must take dy, and then one Tensor for each saved");
  if constexpr (kFits) {
    return detail::Derivative<Rule, Needs...>{
        detail::tensor_in(input), std::move(rule), {needs...}};
  } else {
    return wrt(input, std::identity());  // so that no further errors bury that one
  }
}

// The gradients with respect to `inputs` are rule(context, needs...): a std::vector<Tensor> in the
// same order, in which Tensor() stands for zeros. An input or a need may be undefined, as an
// optional bias is.
template <class Rule, class... Needs>
auto wrt_all(std::vector<Tensor> inputs, Rule rule, const Needs&... needs) {
  constexpr bool kFits = detail::Takes<Rule, BackwardContext, Needs...>;
  static_assert(kFits,
                "wrt_all(xs, f, saved...): f must take a BackwardContext, and then one Tensor for "
                "each saved");
  if constexpr (kFits) {
    return detail::JointDerivative<Rule, Needs...>{std::move(inputs), std::move(rule), {needs...}};
  } else {
    return wrt_all(inputs, [](const BackwardContext&) { return std::vector<Tensor>(); });
  }
}

// An op in progress. Make one on the stack, and return through `record` or `result`.
class Op {
 public:
  // `name` must outlive the tape: pass a string literal. Inputs are Tensors or Operands.
  template <class... Inputs>
  explicit Op(const char* name, const Inputs&... inputs)
      : name_(name), outermost_(detail::modes.op == nullptr) {
    if (outermost_) (detail::require_this_library(detail::tensor_in(inputs)), ...);
    if (is_watched()) watch({detail::tensor_in(inputs)...});
    if (outermost_) detail::modes.begin_op(name);
  }
  Op(const char* name, const std::vector<Tensor>& inputs);
  ~Op() {
    if (outermost_) detail::modes.op = nullptr;
    if (event_ >= 0) leave_trace();
  }
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;

  // Ends an op that has no derivative, or is composed of ops that record their own.
  Tensor result(Tensor y) const {
    if (is_watched()) inspect(y);
    return y;
  }

  // Ends an op with one `wrt` for each input. y goes on the tape if any of them is on it.
  template <class... Derivatives>
  Tensor record(Tensor y, const Derivatives&... derivatives) const {
    if ((detail::is_tracked(derivatives.input) || ...)) {
      detail::Edges edges;
      edges.reserve(sizeof...(derivatives));
      (derivatives.add_to(edges, y), ...);
      detail::attach(y, name_, std::move(edges));
    }
    return result(std::move(y));
  }

  // Ends an op with one `wrt_all`, and with one result or several.
  template <class Rule, class... Needs>
  Tensor record(Tensor y, const detail::JointDerivative<Rule, Needs...>& derivative) const {
    derivative.attach_to({&y, 1}, name_);
    return result(std::move(y));
  }
  template <class Rule, class... Needs>
  std::vector<Tensor> record(std::vector<Tensor> ys,
                             const detail::JointDerivative<Rule, Needs...>& derivative) const {
    derivative.attach_to(ys, name_);
    for (const Tensor& y : ys) result(y);
    return ys;
  }

 private:
  // The trace, the anomaly mode and custom functions cost only this test while they are off.
  static bool is_watched() {
    const detail::Modes& modes = detail::modes;
    return modes.trace != nullptr || modes.anomaly || modes.off_tape != nullptr;
  }
  void watch(std::vector<Tensor> inputs);
  void inspect(const Tensor& y) const;
  void leave_trace() const;

  const char* name_;
  bool outermost_;
  int64_t event_ = -1;          // its place in the trace
  std::vector<Tensor> inputs_;  // kept only for `inspect`
};

}  // namespace wick
