// Adding the gradients of slices in place. gradient_sum.hpp has the idea.
#include "gradient_sum.hpp"

#include <algorithm>
#include <utility>

#include "in_place.hpp"

namespace wick {

namespace {

// A dimension along which a layout overlaps itself: one with stride 0, or else the shortest that
// collides with another. Two dimensions collide if steps along each can reach the same element.
// The shortest is best, since `add_in_place` makes one addition for each index along it.
int64_t overlapping_dim(const Layout& layout) {
  const Dims& shape = layout.shape;
  int64_t found = -1;
  for (int64_t d = 0; d < layout.rank(); ++d) {
    if (shape[d] == 1) continue;
    if (layout.strides[d] == 0) return d;
    for (int64_t other = 0; other < layout.rank(); ++other) {
      const Layout pair{{shape[d], shape[other]}, {layout.strides[d], layout.strides[other]}};
      const bool collides = other != d && pair.overlaps_itself();
      if (collides && (found < 0 || shape[d] < shape[found])) found = d;
    }
  }
  // If no two dimensions collide, three or more do so together. Any will do to make progress.
  return found >= 0 ? found : std::max_element(shape.begin(), shape.end()) - shape.begin();
}

// buffer[region] += values. This is the only function that adds to a GradientSum's buffer.
//
// One add_ cannot do that if `region` overlaps itself. Take the windows of size 2 over [a b c d]:
//
//   a b
//   b c      b and c appear twice. Two simultaneous additions to one element could lose a term.
//   c d
//
// But no element appears twice in one column, so two add_ calls will do, one for each column. In
// general the layout is split along a dimension that causes the overlap, until no piece overlaps
// itself. Along a stride of 0 all pieces have the same address, so their values are summed first.
void add_in_place(const Tensor& buffer, const Layout& region, const Tensor& values) {
  if (!region.overlaps_itself()) {
    make_view(buffer, region).add_(values);
    return;
  }
  const int64_t d = overlapping_dim(region);
  if (region.strides[d] == 0) return add_in_place(buffer, region.selected(d, 0), values.sum(d));
  for (int64_t i = 0; i < region.shape[d]; ++i) {
    add_in_place(buffer, region.selected(d, i), values.select(d, i));
  }
}

}  // namespace

const Tensor& GradientSum::add_slice(const Dims& shape, const Layout& region,
                                     const Tensor& gradient) {
  if (!buffer_.defined()) {
    // An unshared dense gradient can serve as the buffer, which saves zeroing a new one.
    const bool may_reuse = !is_grad_enabled() && dense_.defined() && is_exclusive(dense_);
    buffer_ = may_reuse ? std::exchange(dense_, Tensor()) : zeros(shape, options_of(gradient));
  }
  if (detail::is_tracked(gradient)) {
    tracked_.push_back(gradient);
    regions_.push_back(region);
  }
  const NoGradGuard no_grad;  // `take` records all the additions as one op
  // The buffer is a result that is filled piece by piece, and is useless if a term is missing. An
  // in-place target, by contrast, keeps its old values if a write to it fails.
  view_of(buffer_).storage->set_made_by_this_op();
  if (gradient.numel() > 0) add_in_place(buffer_, region, gradient);
  return buffer_;
}

Tensor GradientSum::take() {
  if (!tracked_.empty()) {
    // A second derivative needs the additions on the tape. They are recorded as one op, from all
    // the terms to the buffer. A term's gradient is the region of dy that the term was added to.
    const auto backward = [regions = std::move(regions_)](const BackwardContext& context) {
      const Tensor dy = context.grad_output().contiguous();
      std::vector<Tensor> parts;
      parts.reserve(regions.size());
      for (const Layout& at : regions)
        parts.push_back(dy.as_strided(at.shape, at.strides, at.offset));
      return parts;
    };
    const Op op("add_slices", tracked_);
    op.record(buffer_, wrt_all(std::move(tracked_), backward));
  }
  if (buffer_.defined()) add(std::move(buffer_));
  return std::move(dense_);
}

}  // namespace wick
