// The parts of the .npy code that are shared with .npz, which is a zip archive of .npy files.
#pragma once

#include <wick/tensor.hpp>

#include "file.hpp"

namespace wick::data {

Tensor read_npy(const Input& file, Device device);  // reads each byte once, in order

// The bytes that precede the elements. `path` names the file in the error if NumPy lacks the dtype.
std::string npy_header(const std::string& path, const Tensor& tensor);

}  // namespace wick::data
