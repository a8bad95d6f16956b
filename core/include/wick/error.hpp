// Errors: everything Wick throws derives from wick::Error.
//
// A message names the op, the values at fault and, inside a model, the layer:
//
//   linear: the input [32, 100] has 100 features but the weight [10, 784] expects 784.
//   (in module 2 (Linear))
//
// Errors of shape, dtype and device are thrown at the call, before anything is changed.
// One that depends on values, such as a bad label, is thrown on the CPU at the call, or at the end
// of the compiled function. On CUDA and on a remote device it is thrown at the thread's next read,
// or at any thread's read of what the failed work wrote (core/failure.hpp).
#pragma once

#include <stdexcept>

namespace wick {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct ShapeError : Error {
  using Error::Error;
};

struct DTypeError : Error {
  using Error::Error;
};

struct DeviceError : Error {
  using Error::Error;
};

// A dimension, an index or a label is out of range.
struct IndexError : Error {
  using Error::Error;
};

// An argument has the right type and shape but a value that makes no sense.
struct ValueError : Error {
  using Error::Error;
};

struct AutogradError : Error {
  using Error::Error;
};

struct OutOfMemoryError : Error {
  using Error::Error;
};

// A file is missing, cut off, malformed or cannot be written.
struct FileError : Error {
  using Error::Error;
};

}  // namespace wick
