// A confusion matrix: how often each actual class was predicted as each class. An accuracy of 0.95
// can hide a rare class that is never predicted, which the matrix reveals:
//
//   actual \ predicted  healthy  ill
//   healthy                  95    0
//   ill                       5    0
#pragma once

#include <wick/tensor.hpp>

namespace wick::data {

// The matrix as lines of text. `actual` and `predicted` are [rows] indices into `classes`. With
// over 20 classes it would fit no screen, so the ten commonest mistakes are listed instead.
std::string confusion_matrix(const Tensor& actual, const Tensor& predicted,
                             const std::vector<std::string>& classes);

}  // namespace wick::data
