// export_c: a trained model as one file of plain C, for a machine where Wick does not run.
//
//   export_c("policy.c", [&](const Tensor& x) { return net(x); }, zeros({1, 12}));
//
// That writes policy.c and policy.h. The header declares
//
//   bool policy_run(const float* input0, float* output0, policy_scratch* scratch);
//
// The source is the plan that `freeze` would make, printed as loops, with the weights as constant
// arrays. It is C99, and needs only <math.h>: no heap, no operating system and no state.
//
// Read next: extras/export/export.cpp.
#pragma once

#include <string>
#include <wick/freeze.hpp>

namespace wick {

namespace detail {

void export_list(const std::string& path, const ListFunction& function,
                 const std::vector<Tensor>& examples);

}  // namespace detail

// `path` must end in ".c". The function and the examples are as for `freeze`. It refuses what
// `freeze` does, a write to an input, complex numbers and 16-bit floats, and then writes no file.
template <class Function>
void export_c(const std::string& path, Function&& function, const std::vector<Tensor>& examples) {
  detail::export_list(path, detail::returning_a_list(function), examples);
}

// The same, for a function that takes one argument for each example.
template <class Function, std::convertible_to<Tensor>... Examples>
void export_c(const std::string& path, Function&& function, const Examples&... examples) {
  export_c(path, detail::taking_a_list(function, std::index_sequence_for<Examples...>()),
           std::vector<Tensor>{Tensor(examples)...});
}

}  // namespace wick
