// What cuBLASLt computes:  D = alpha op(A) op(B) + beta C + bias,  for each matrix of a batch.
//
// Its kernels are not public, so this part is not interpreted. It reads and writes through the same
// checks as a kernel does, sums in the compute type, and rounds once, to the type of D.
#pragma once

#include <library_types.h>

#include <complex>

#include "memory.hpp"

namespace wick::emulator {

// A matrix as it is stored. Element (i, j) is at  i + j * leading,  as in Fortran.
struct MatrixLayout {
  cudaDataType_t type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
  int32_t batches = 1;
  int64_t batch_stride = 0;

  friend bool operator==(const MatrixLayout&, const MatrixLayout&) = default;
};

struct Matrix {
  MatrixLayout layout;
  Address data = 0;  // 0 for a C or a bias that is not read
  bool is_transposed = false;
};

struct Matmul {
  Matrix a, b, c, d;
  Matrix bias;  // one column, which is added to each of D's
  std::complex<double> alpha, beta;
  cudaDataType_t compute_type;
  bool is_tf32;

  void run() const;
};

int64_t size_of(cudaDataType_t type);

// The value at `bytes`, which is of this type.
std::complex<double> read_number(const void* bytes, cudaDataType_t type);

}  // namespace wick::emulator
