// freeze: inference where a call may not allocate, lock or wait, as in an audio callback.
//
//   Frozen policy = freeze([&](const Tensor& x) { return net(x); }, zeros({1, 12}));
//   std::span<float> in = policy.input<float>(0);
//   std::span<const float> out = policy.output<float>(0);
//   ...
//   if (policy.run()) act_on(out);  // it reads `in`, and fills `out`
//
// `compile` runs your function on every call, so that nothing can go stale. `freeze` records the
// function, and keeps only the plan, with a copy of the weights. So it refuses a function that
// might behave differently next time: one that reads a value that depends on an input, draws random
// numbers, or changes a tensor from outside. Pass recurrent state in as an input, and return it as
// an output. To detect hidden state, `freeze` calls the function twice and compares the recordings.
//
// Read next: compile/freeze/frozen.hpp.
#pragma once

#include <functional>
#include <span>
#include <tuple>
#include <wick/tensor.hpp>

namespace wick {

class FrozenPlan;

// A frozen function. A copy shares the weights but has its own buffers, so each thread can run one.
class Frozen {
 public:
  explicit Frozen(std::unique_ptr<FrozenPlan> plan);
  Frozen(const Frozen& other);
  Frozen(Frozen&& other) noexcept;
  Frozen& operator=(Frozen other);
  ~Frozen();

  // Runs on the calling thread alone. Returns false on a bad index, label, probability or divisor,
  // and the outputs are then meaningless. Subnormal numbers are flushed to 0 during the run.
  [[nodiscard]] bool run() noexcept;

  // The input and output buffers, in row-major order. Their addresses are fixed while this object
  // lives. `a = b` keeps each buffer of a, unless its shape or dtype changes. The assignment
  // allocates, and copies b's plan and input values. It does not take over b's buffers, so spans
  // into those are valid only while b lives.
  template <class T>
  std::span<T> input(size_t i) {
    return {static_cast<T*>(input_data(i, dtype_of<T>())), size_of_shape(input_shape(i))};
  }
  template <class T>
  std::span<const T> output(size_t i) const {
    return {static_cast<const T*>(output_data(i, dtype_of<T>())), size_of_shape(output_shape(i))};
  }

  // The inputs are in the order of the examples, and the outputs in the order returned.
  size_t input_count() const;
  size_t output_count() const;
  const Dims& input_shape(size_t i) const;
  const Dims& output_shape(size_t i) const;

  // Copy from a tensor of any dtype, and to a new tensor. Unlike the methods above, these allocate.
  void set_input(size_t i, const Tensor& values);
  Tensor get_output(size_t i) const;

 private:
  static size_t size_of_shape(const Dims& shape) { return static_cast<size_t>(shape.product()); }
  void* input_data(size_t i, DType dtype) const;
  const void* output_data(size_t i, DType dtype) const;

  std::unique_ptr<FrozenPlan> plan_;
};

namespace detail {

// Appends the tensors in what a function returned: one, or any nest of ranges and tuples of them.
template <class Results>
void flatten_into(std::vector<Tensor>& list, const Results& results) {
  if constexpr (std::convertible_to<Results, Tensor>) {
    list.push_back(results);
  } else if constexpr (requires { std::tuple_size<Results>::value; }) {
    std::apply([&](const auto&... each) { (flatten_into(list, each), ...); }, results);
  } else if constexpr (requires { std::begin(results); }) {
    for (const auto& each : results) flatten_into(list, each);
  } else {  // a struct of two, such as ValuesAndIndices or nn::LSTMState
    const auto& [first, second] = results;
    flatten_into(list, first);
    flatten_into(list, second);
  }
}

// Any function that `freeze` takes is first made into one of these.
using ListFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

template <class Function>
ListFunction returning_a_list(Function& function) {
  return [&function](const std::vector<Tensor>& inputs) {
    std::vector<Tensor> results;
    flatten_into(results, function(inputs));
    return results;
  };
}

template <class Function, size_t... I>
auto taking_a_list(Function& function, std::index_sequence<I...> /*arguments*/) {
  return [&]([[maybe_unused]] const std::vector<Tensor>& inputs) { return function(inputs[I]...); };
}

Frozen freeze_list(const ListFunction& function, const std::vector<Tensor>& examples);

}  // namespace detail

// Freezes a function that takes all its inputs as one vector. The examples give the inputs' shapes,
// dtypes and initial values.
template <class Function>
Frozen freeze(Function&& function, const std::vector<Tensor>& examples) {
  return detail::freeze_list(detail::returning_a_list(function), examples);
}

// The same, for a function that takes one argument for each example.
template <class Function, std::convertible_to<Tensor>... Examples>
Frozen freeze(Function&& function, const Examples&... examples) {
  return freeze(detail::taking_a_list(function, std::index_sequence_for<Examples...>()),
                std::vector<Tensor>{Tensor(examples)...});
}

}  // namespace wick
