// Errors: everything Wick throws derives from wick::Error.
//
// A message names the op, the values at fault and, inside a model, the layer:
//
//   linear: the input [32, 100] has 100 features but the weight [10, 784] expects 784.
//   (in module 2 (Linear))
//
// Errors of shape, dtype and device are thrown at the call, before anything is changed.
//
// An error that depends on values, such as a bad label, may come later. On the CPU it is thrown at
// the call, or at the end of a compiled function. On CUDA and on a remote device it is thrown at
// the thread's next read, or when any thread reads an output of the failed op (core/failure.hpp).
#pragma once

#include <stdexcept>

namespace wick {

// The base class of all Wick's exceptions.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Sizes or ranks do not fit the op, or each other.
struct ShapeError : Error {
  using Error::Error;
};

// The op is not defined for this dtype, or its result would not fit the target's dtype.
struct DTypeError : Error {
  using Error::Error;
};

// Tensors are on different devices, or a device is missing or has failed.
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

// A gradient cannot be computed, as when a saved tensor was overwritten or has been freed.
struct AutogradError : Error {
  using Error::Error;
};

// A device is out of memory, even after emptying its cache. A program may catch this and go on.
struct OutOfMemoryError : Error {
  using Error::Error;
};

// A file is missing, truncated, malformed or cannot be written.
struct FileError : Error {
  using Error::Error;
};

}  // namespace wick
