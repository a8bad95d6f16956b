// Making views, and recording the writes that go through them. in_place.cpp has the idea.
#pragma once

#include <wick/op.hpp>

#include "tensor_impl.hpp"

namespace wick {

// A view of x's memory with another layout. The caller records the view's derivative.
Tensor make_view(const Tensor& x, const Layout& layout);

// The same with the derivative recorded, for any layout that stays within the elements of x.
// The layout may overlap itself, as the patches of a convolution do; x may not.
Tensor as_strided(const Tensor& x, const Layout& layout);

// x's base if x is a view, and otherwise x itself.
Tensor root_of(const Tensor& x);

// Whether writing `source` to `target` must be recorded. Throws if it must be but cannot be.
bool write_is_tracked(const Tensor& target, const Tensor& source);

// Records that `source` (undefined for a number) is being written to `target`.
void record_write(const char* name, const Tensor& target, const Tensor& source);

}  // namespace wick
