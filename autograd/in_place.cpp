// Gradients through views that are written to.
//
// After  y[1] = v  the whole of y is a new value: v inside the window, and the old y outside.
// So the write gives the *base* a new node, whose rules split its gradient the same way:
//
//   dv = dy inside the window            d(old y) = dy with the window zeroed
//
// Every view of y is now out of date, however it was made. Each gets a new node when it is next
// used, as "a window onto the new y", by the one rule that fits any layout.
#include "in_place.hpp"

#include <algorithm>
#include <utility>

#include "check.hpp"
#include "tape.hpp"

namespace wick {

namespace {

// Two layouts over one buffer, shifted so that the buffer can be just as long as `whole` needs.
struct Window {
  Window(const Layout& its_whole, const Layout& its_part) : whole(its_whole), part(its_part) {
    const auto [begin, end] = whole.extent();
    whole.offset -= begin;
    part.offset -= begin;
    length = end - begin;
  }

  Layout whole;
  Layout part;
  int64_t length;
};

// buffer[layout] += values. One add_ cannot do that if the layout overlaps itself, and adding an
// element at a time would cost an instruction for each. So it goes a slice at a time, along the
// shortest dimension that is to blame: the patches of a 3 x 3 convolution take nine additions.
// Along a stride of 0 the slices are all one place, so they are summed first.
void accumulate(const Tensor& buffer, const Layout& layout, const Tensor& values) {
  if (!layout.overlaps_itself()) {
    as_strided(buffer, layout).add_(values);
    return;
  }
  int64_t culprit = -1;
  for (int64_t d = 0; d < layout.rank(); ++d) {
    if (layout.shape[d] == 1) continue;
    if (layout.strides[d] == 0) return accumulate(buffer, layout.selected(d, 0), values.sum(d));
    for (int64_t other = 0; other < layout.rank(); ++other) {
      const Layout pair{{layout.shape[d], layout.shape[other]},
                        {layout.strides[d], layout.strides[other]}};
      const bool collides = other != d && pair.overlaps_itself();
      if (collides && (culprit < 0 || layout.shape[d] < layout.shape[culprit])) culprit = d;
    }
  }
  if (culprit < 0) {  // no pair is to blame, so three or more are
    culprit = std::max_element(layout.shape.begin(), layout.shape.end()) - layout.shape.begin();
  }
  for (int64_t i = 0; i < layout.shape[culprit]; ++i) {
    accumulate(buffer, layout.selected(culprit, i), values.select(culprit, i));
  }
}

// Lay dy out in a buffer of zeros as the window lies in memory, and read that as the whole.
auto window_rule(const Layout& whole, const Layout& part) {
  return [window = Window(whole, part)](const Tensor& dy) {
    const Tensor buffer = zeros({window.length}, options_of(dy));
    if (dy.numel() > 0) accumulate(buffer, window.part, dy);
    return as_strided(buffer, window.whole);
  };
}

// dy, laid out in memory as the base is, so that the window's layout means the same in both.
// Usually it already is, and needs no copy unless it is to be written while others can see it.
Tensor laid_out(const Tensor& dy, const Window& window, bool writable) {
  const bool may_reuse = !writable || (!is_grad_enabled() && is_exclusive(dy));
  if (layout_of(dy) == window.whole && window.whole.is_contiguous() && may_reuse) return dy;
  const Tensor copy = as_strided(zeros({window.length}, options_of(dy)), window.whole);
  return copy.copy_(dy);
}

// A tensor that keeps its gradient goes on doing so under its new node.
void replace_node(const Tensor& x, const char* name, std::vector<detail::Edge> edges) {
  const std::shared_ptr<Node> old = x.impl().node;
  detail::attach(x, name, std::move(edges));
  if (old) x.impl().node->keeper = std::exchange(old->keeper, {});
}

}  // namespace

Tensor make_view(const Tensor& x, const Layout& layout) {
  const TensorImpl& from = x.impl();
  Tensor view = make_tensor(from.view.with(layout));
  TensorImpl& impl = view.impl();
  impl.base = from.base ? from.base : x.handle();
  impl.recorded_writes = impl.base->recorded_writes;
  impl.follows_base = is_grad_enabled() && (from.base == nullptr || from.follows_base);
  return view;
}

Tensor as_strided(const Tensor& x, const Layout& layout) {
  const Op op("as_strided", x);
  return op.record(make_view(x, layout), wrt(x, window_rule(layout_of(x), layout)));
}

Tensor root_of(const Tensor& x) { return x.impl().base ? Tensor(x.impl().base) : x; }

void renew_view(const Tensor& view) {
  const Tensor base = root_of(view);
  view.impl().recorded_writes = base.impl().recorded_writes;
  const GradModeGuard recording(true);
  std::vector<detail::Edge> edges;
  wrt(base, window_rule(layout_of(base), layout_of(view))).add_to(edges, view);
  replace_node(view, "view", std::move(edges));
}

bool write_is_tracked(const Tensor& target, const Tensor& source) {
  if (!is_grad_enabled() || kind_of(target.dtype()) < Kind::floating) return false;
  const Tensor base = root_of(target);
  if (!base.requires_grad() && !detail::is_tracked(source)) return false;

  if (base.requires_grad() && base.is_leaf()) {
    fail<AutogradError>(
        "the tensor is {}a leaf that requires a gradient, which a write would cut off from its "
        "grad(). Write under a NoGradGuard, or to a clone().",
        base.is_same(target) ? "" : "a view of ");
  }
  if (!base.is_same(target) && !target.impl().follows_base) {
    fail<AutogradError>(
        "the view was made without gradients, so this write cannot go on the tape. Make the view "
        "and write to it on the same side of the NoGradGuard.");
  }
  if (is_complex(base.dtype()) || layout_of(base).overlaps_itself()) {
    fail<AutogradError>("no gradient can pass through a write to this tensor; write to a clone().");
  }
  return true;
}

void record_write(const char* name, const Tensor& target, const Tensor& source) {
  const Tensor base = root_of(target);
  const Window window(layout_of(base), layout_of(target));
  const bool is_whole = window.whole == window.part;

  // The second rule may zero dy in place, which keeps a long run of small writes from being
  // quadratic. So the first, which runs before it, takes a copy.
  const auto inside = [window, is_whole](const Tensor& dy) {
    return is_whole ? dy : as_strided(laid_out(dy, window, false), window.part).clone();
  };
  const auto outside = [window](const Tensor& dy) {
    Tensor rest = laid_out(dy, window, true);
    as_strided(rest, window.part).zero_();
    return rest;
  };

  std::vector<detail::Edge> edges;
  wrt(source, inside).add_to(edges, base);
  if (!is_whole || edges.empty()) wrt(base, outside).add_to(edges, base);
  replace_node(base, name, std::move(edges));
  ++base.impl().recorded_writes;
}

}  // namespace wick
