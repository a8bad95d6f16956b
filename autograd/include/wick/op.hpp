// Op: how an op declares its name and records its derivative on the tape.
//
// Every op in Wick has this form, and so can yours (see custom_function.hpp):
//
//   Op op("mul", a, b);                    // errors and the trace now know the name
//   Tensor y = ...;                        // compute y, without recording anything
//   return op.record(y,
//       wrt(a, [](const Tensor& dy, const Tensor& b) { return dy * b; }, b),
//       wrt(b, [](const Tensor& dy, const Tensor& a) { return dy * a; }, a));
//
// `wrt` ("with respect to") takes an input, a *backward function*, and the tensors to save for that
// function, its "needs". Among those, `saved_result` stands for y. The backward function computes a
// vector-Jacobian product: given dy, the gradient of the loss with respect to y, it returns the
// gradient with respect to the input. It is recorded only if that input requires a gradient, so no
// tensor is saved needlessly. It may return a gradient of the broadcast shape or of a promoted
// dtype: the engine sums and converts the gradient to match the input.
//
// A backward function must not capture tensors, for two reasons. Saving a tensor lets Wick detect a
// later in-place write to it. And y owns its backward function, so capturing y would form a
// reference cycle that is never freed. Backward functions are made of ordinary ops, so they can be
// differentiated too.
//
// If an op has several results, or the gradients of its inputs share work, give it one *joint
// backward function* for all inputs, with `wrt_all`. For the two results a + b and a * b:
//
//   const auto backward = [](const BackwardContext& context, const Tensor& a, const Tensor& b) {
//     const Tensor d_sum = context.grad_output(0);
//     const Tensor d_product = context.grad_output(1);
//     return std::vector{d_sum + d_product * b, d_sum + d_product * a};
//   };
//   return op.record(std::vector{sum, product}, wrt_all({a, b}, backward, a, b));
//
// Read next: autograd/tape.hpp, for the graph that `record` builds.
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
struct JointBackward;
}  // namespace detail

// Among the values to save, `saved_result` stands for the op's result. If the op has several
// results, `saved_result[i]` stands for result i.
struct SavedResult {
  constexpr SavedResult operator[](int64_t i) const { return {i}; }  // result number i
  int64_t index = 0;
};
inline constexpr SavedResult saved_result{};

// The first argument of a joint backward function (`wrt_all`). It is valid only during the call.
class BackwardContext {
 public:
  BackwardContext(const detail::JointBackward& joint, std::vector<Tensor> gradients,
                  std::vector<bool> is_needed)
      : joint_(&joint), gradients_(std::move(gradients)), is_needed_(std::move(is_needed)) {}

  // The gradient of one result, or of each. It is zeros for a result that the loss does not depend
  // on; to skip the work on those zeros, ask `has_grad_output` first.
  Tensor grad_output(size_t result = 0) const;
  std::vector<Tensor> grad_outputs() const;
  bool has_grad_output(size_t result) const;

  // If this is false, the backward function may return Tensor() for that input.
  bool needs_input_grad(size_t input) const;

 private:
  friend class detail::CustomCall;

  const detail::JointBackward* joint_;
  std::vector<Tensor> gradients_;  // undefined for a result that received no gradient
  std::vector<bool> is_needed_;
};

namespace detail {

inline constexpr int64_t kNoResult = -1;

// A value that was saved for a backward function.
struct Saved {
  Operand value;
  uint64_t version = 0;              // of its storage, when it was saved
  int64_t result_index = kNoResult;  // if it is a result of the op, which one
};
using SavedList = PooledVector<Saved>;

// An edge of the tape: the node of one input, and how to compute that input's gradient.
struct Edge {
  std::shared_ptr<Node> input;
  std::function<Tensor(const Tensor& dy, const Saved* saved)> backward;
  SavedList saved;
};
using Edges = PooledVector<Edge>;

// A joint backward function (`wrt_all`), which returns a gradient for each input.
using JointFunction = std::function<std::vector<Tensor>(const BackwardContext&, const Saved*)>;

// NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): used within one expression
inline const Tensor& tensor_in(const Tensor& tensor) { return tensor; }
inline const Tensor& tensor_in(const Operand& operand) { return operand.tensor(); }

// Whether an op on `x` must be recorded.
inline bool is_tracked(const Tensor& x) { return modes.grad && x.defined() && x.requires_grad(); }

const std::shared_ptr<Node>& node_of(const Tensor& x);  // null unless x requires a gradient
Saved save(const Operand& value, std::span<const Tensor> results);
Saved save(SavedResult which, std::span<const Tensor> results);

// An undefined tensor, such as an absent bias, is saved as the number 0. Unpacking a number as a
// Tensor gives an undefined tensor again.
inline Saved save(const Tensor& x, std::span<const Tensor> results) {
  return x.defined() ? save(Operand(x), results) : Saved{0};
}

// Gives `result` a new node with these edges, if its dtype can have a gradient.
void attach(const Tensor& result, const char* name, Edges edges);

// Records one op with these results and inputs, of which at least one is tracked.
void attach_joint(std::span<const Tensor> results, const char* name,
                  const std::vector<Tensor>& inputs, JointFunction backward, SavedList saved);

// A backward function receives a saved Operand as an Operand, and anything else as a Tensor.
template <class T>
using Unpacked = std::conditional_t<std::same_as<T, Operand>, Operand, Tensor>;

template <class T>
const Unpacked<T>& unpack(const Saved& saved) {
  if constexpr (std::same_as<T, Operand>) {
    return saved.value;
  } else {
    return saved.value.tensor();
  }
}

// Whether a backward function can be called with a `First`, followed by these saved values.
template <class Backward, class First, class... Needs>
concept Takes = std::is_invocable_v<const Backward&, const First&, const Unpacked<Needs>&...>;

// The values that a backward function needs, before they are saved. Tensors are held by reference,
// so that the forward function of a custom function can still assign to them.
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

// The tape stores all backward functions as one std::function type. So each is wrapped in a lambda
// that unpacks its arguments from an array of saved values.
template <class... Needs, class Backward, size_t... I>
auto taking_array(const Backward& backward, std::index_sequence<I...>) {
  return [backward](const auto& dy, [[maybe_unused]] const Saved* saved) -> decltype(auto) {
    return backward(dy, unpack<Needs>(saved[I])...);
  };
}

// What `wrt` returns. It holds references, so it lives only as long as the call to `record`.
template <class Backward, class... Needs>
struct Derivative {
  const Tensor& input;
  Backward backward;
  NeedList<Needs...> needs;

  void add_to(Edges& edges, const Tensor& result) const {
    if (!is_tracked(input)) return;
    Edge edge{node_of(input), {}, save_all(needs, {&result, 1})};
    edge.backward = taking_array<Needs...>(backward, std::index_sequence_for<Needs...>());
    edges.push_back(std::move(edge));
  }
};

// What `wrt_all` returns.
template <class Backward, class... Needs>
struct JointDerivative {
  std::vector<Tensor> inputs;
  Backward backward;
  NeedList<Needs...> needs;

  void attach_to(std::span<const Tensor> results, const char* name) const {
    bool is_any_tracked = false;
    for (const Tensor& x : inputs) is_any_tracked = is_any_tracked || is_tracked(x);
    if (!is_any_tracked) return;
    JointFunction wrapped = taking_array<Needs...>(backward, std::index_sequence_for<Needs...>());
    attach_joint(results, name, inputs, std::move(wrapped), save_all(needs, results));
  }
};

}  // namespace detail

// The gradient with respect to `input` is backward(dy, needs...).
template <class Input, class Backward, class... Needs>
auto wrt(const Input& input, Backward backward, const Needs&... needs) {
  constexpr bool kFits = detail::Takes<Backward, Tensor, Needs...>;
  static_assert(kFits, "wrt(x, f, saved...): f must take dy, and then one Tensor for each saved");
  if constexpr (kFits) {
    return detail::Derivative<Backward, Needs...>{
        detail::tensor_in(input), std::move(backward), {needs...}};
  } else {
    return wrt(input, std::identity());  // so that the static_assert is the only error
  }
}

// The gradients with respect to `inputs` are backward(context, needs...): a std::vector<Tensor> in
// the same order, in which Tensor() stands for zeros. An input or a saved tensor may be undefined,
// as an absent bias is.
template <class Backward, class... Needs>
auto wrt_all(std::vector<Tensor> inputs, Backward backward, const Needs&... needs) {
  constexpr bool kFits = detail::Takes<Backward, BackwardContext, Needs...>;
  static_assert(kFits,
                "wrt_all(xs, f, saved...): f must take a BackwardContext, and then one Tensor for "
                "each saved");
  if constexpr (kFits) {
    return detail::JointDerivative<Backward, Needs...>{
        std::move(inputs), std::move(backward), {needs...}};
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

  // Ends an op that has no derivative, or is composed of ops that record their own derivatives.
  Tensor result(Tensor y) const {
    if (is_watched()) inspect(y);
    return y;
  }

  // Ends an op with one `wrt` for each input. y is recorded if any input is tracked.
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
  template <class Backward, class... Needs>
  Tensor record(Tensor y, const detail::JointDerivative<Backward, Needs...>& derivative) const {
    derivative.attach_to({&y, 1}, name_);
    return result(std::move(y));
  }
  template <class Backward, class... Needs>
  std::vector<Tensor> record(std::vector<Tensor> ys,
                             const detail::JointDerivative<Backward, Needs...>& derivative) const {
    derivative.attach_to(ys, name_);
    for (const Tensor& y : ys) result(y);
    return ys;
  }

 private:
  // Tracing, the anomaly mode and custom functions cost only this test while they are off.
  static bool is_watched() {
    const detail::Modes& modes = detail::modes;
    return modes.trace != nullptr || modes.anomaly || modes.off_tape != nullptr;
  }
  void watch(std::vector<Tensor> inputs);
  void inspect(const Tensor& y) const;
  void leave_trace() const;

  const char* name_;
  bool outermost_;
  int64_t event_ = -1;          // its event in the trace
  std::vector<Tensor> inputs_;  // kept only for `inspect`
};

}  // namespace wick
