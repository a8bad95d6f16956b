// Matrix multiplication, c = a b. As in a BLAS, GEMM is the general case, and GEMV the one in which
// an operand is a vector. The operands may have any strides and dtypes, and T is their compute
// type.
#pragma once

#include <functional>

#include "isa_target.hpp"
#include "loops/elements.hpp"

namespace wick::cpu {

// Told of each part of c as soon as it is complete, while it is still in the cache.
using Finished = std::function<void(int64_t row, int64_t column, int64_t rows, int64_t columns)>;

// [m, k] by [k, n], on one thread, with none of the sizes 0. c is of type T, with contiguous rows.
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
