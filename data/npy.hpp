// The parts of the .npy format that .npz, a zip archive of such files, needs too.
#pragma once

#include <wick/tensor.hpp>

#include "file.hpp"

namespace wick::data {

Tensor read_npy(const Input& file, Device device);  // reads each byte once, in order

// All that comes before the elements. `path` is for the error, if NumPy lacks the dtype.
std::string npy_header(const std::string& path, const Tensor& tensor);

}  // namespace wick::data
