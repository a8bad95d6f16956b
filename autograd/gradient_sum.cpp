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

// buffer[place] += values. This is the only function that adds to a GradientSum's buffer.
//
// One add_ cannot do that if `place` overlaps itself. Take the windows of two over [a b c d]:
//
//   a b
//   b c      b and c are there twice, and two additions to one element at once would lose one
//   c d
//
// But no element is twice in one column, so two add_ calls will do, a column each. In general the
// layout is cut along a dimension that causes the overlap, until no piece overlaps itself. Along a
// stride of 0 all the pieces are one place in memory, so their values are summed first.
void add_in_place(const Tensor& buffer, const Layout& place, const Tensor& values) {
  if (!place.overlaps_itself()) {
    make_view(buffer, place).add_(values);
    return;
  }
  const int64_t d = overlapping_dim(place);
  if (place.strides[d] == 0) return add_in_place(buffer, place.selected(d, 0), values.sum(d));
  for (int64_t i = 0; i < place.shape[d]; ++i) {
    add_in_place(buffer, place.selected(d, i), values.select(d, i));
  }
}

}  // namespace

const Tensor& GradientSum::add_slice(const Dims& shape, const Layout& place,
                                     const Tensor& gradient) {
  if (!buffer_.defined()) {
    // A whole gradient that nobody else can see serves as the buffer, and saves filling a new one.
    const bool may_reuse = !is_grad_enabled() && wholes_.defined() && is_exclusive(wholes_);
    buffer_ = may_reuse ? std::exchange(wholes_, Tensor()) : zeros(shape, options_of(gradient));
  }
  if (detail::is_tracked(gradient)) {
    tracked_.push_back(gradient);
    places_.push_back(place);
  }
  const NoGradGuard no_grad;  // `take` records all the additions as one op
  // An in-place write that is skipped leaves its target readable (core/failure.hpp). Here that
  // would be a sum with a term missing. As this op's own result, the buffer is marked as lost
  // instead.
  view_of(buffer_).storage->hand_to_this_op();
  if (gradient.numel() > 0) add_in_place(buffer_, place, gradient);
  return buffer_;
}

Tensor GradientSum::take() {
  if (!tracked_.empty()) {
    // A second derivative needs the additions on the tape. They go there as one op, from all the
    // terms to the buffer. Each term was added to one place, so its gradient is that place of dy.
    const auto rule = [places = std::move(places_)](const BackwardContext& context) {
      const Tensor dy = context.grad_output().contiguous();
      std::vector<Tensor> parts;
      parts.reserve(places.size());
      for (const Layout& at : places)
        parts.push_back(dy.as_strided(at.shape, at.strides, at.offset));
      return parts;
    };
    const Op op("add_slices", tracked_);
    op.record(buffer_, wrt_all(std::move(tracked_), rule));
  }
  if (buffer_.defined()) add(std::move(buffer_));
  return std::move(wholes_);
}

}  // namespace wick
