// Matrix multiplication, c = a b. As in a BLAS, GEMM is the general case, and GEMV multiplies a
// vector and a matrix. The operands may have any strides and dtypes. T is their compute type.
#pragma once

#include <functional>

#include "isa_target.hpp"
#include "loops/elements.hpp"

namespace wick::cpu {

// A callback for each part of c, called as soon as the part is complete and still in the cache.
using Finished = std::function<void(int64_t row, int64_t column, int64_t rows, int64_t columns)>;

// c = a b, for a [m, k] and b [k, n], on one thread. No size may be 0. c must have elements of type
// T, and contiguous rows.
template <class T>
void gemm(Context& context, const Block& a, const Block& b, const Block& c, int64_t m, int64_t k,
          int64_t n, const Finished& finished);

// y[j] = the sum of x[p] w[p, j], for w [k, n], in float or double. It may use several threads.
template <class T>
void gemv(Context& caller, T* y, const Block& x, const Block& w, int64_t k, int64_t n);

// The same for a frozen plan, with x and w of type T: the kernel is chosen now.
template <class T>
Prepared bind_gemv(T* y, const Block& x, const Block& w, int64_t k, int64_t n);

}  // namespace wick::cpu
