// Making views, and recording the writes that go through them. in_place.cpp has the idea.
#pragma once

#include <wick/op.hpp>

#include "tensor_impl.hpp"

namespace wick {

// x's memory under another layout. The caller records its derivative.
Tensor make_view(const Tensor& x, const Layout& layout);

// The same with the derivative recorded, for any layout that stays within the elements of x.
// The layout may overlap itself, as the patches of a convolution do; x may not.
Tensor as_strided(const Tensor& x, const Layout& layout);

// The tensor whose memory x is a view of, or x itself.
Tensor root_of(const Tensor& x);

// Whether writing `source` to `target` has to go on the tape. Throws if it has to but cannot.
bool write_is_tracked(const Tensor& target, const Tensor& source);

// Records that `source` (undefined for a number) is being written to `target`.
void record_write(const char* name, const Tensor& target, const Tensor& source);

}  // namespace wick
