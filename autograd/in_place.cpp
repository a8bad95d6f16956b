// Gradients through in-place writes, including writes through views.
//
// After  y[1] = v  the whole of y is a new value: v in row 1, and the old y everywhere else. So the
// write gives the *base*, y, a new node, whose backward functions split dy in the same way:
//
//   dv = dy[1]            d(old y) = dy with row 1 set to zero
//
// A view that was made earlier, such as t = y.transpose(), shows the new values too, but its node
// still leads to the old y. So the view gets a new node when it is next used. That does not require
// replaying the ops that made the view, because its layout says which elements of y it shows.
#include "in_place.hpp"

#include "check.hpp"
#include "gradient_sum.hpp"
#include "tape.hpp"

namespace wick {

namespace {

// The layouts of a base and of one of its views, shifted so that the base begins at 0 in a buffer
// of `length` elements. A gradient lives in a different buffer from its tensor, so it is indexed
// with these shifted layouts. If the base is elements 100 to 105 of its storage and the view is 103
// to 105, they become 0 to 5 and 3 to 5.
struct ViewInBase {
  ViewInBase(const Layout& its_base, const Layout& its_view) : base(its_base), view(its_view) {
    const auto [begin, end] = base.extent();
    base.offset -= begin;
    view.offset -= begin;
    length = end - begin;
  }

  Layout base;
  Layout view;
  int64_t length;
};

// Records `view` as made from x, whatever its layout over x's elements.
void attach_view(const Tensor& view, const char* name, const Tensor& x) {
  const ViewInBase where(layout_of(x), layout_of(view));
  if (x.is_contiguous()) return attach_slice(view, name, x, where.view);

  // If x is not contiguous, a position in memory is not a row-major index into x. So mirror x's
  // memory: add dy to a buffer of zeros with the view's layout, and read it with x's layout.
  const auto backward = [where](const Tensor& dy, const detail::Saved* /*saved*/) {
    GradientSum buffer;
    buffer.add_slice({where.length}, where.view, dy);
    return as_strided(buffer.take(), where.base);
  };
  detail::attach(view, name, {detail::Edge{detail::node_of(x), backward, {}}});
}

// Returns dy, the gradient of the base, with the base's strides. The view's layout then selects the
// same elements from dy as it does from the base. Usually dy has those strides already. It is then
// copied only if the caller will write to it and another tensor or node shares it.
Tensor laid_out_as_base(const Tensor& dy, const ViewInBase& where, bool writable) {
  const bool may_reuse = !writable || (!is_grad_enabled() && is_exclusive(dy));
  if (layout_of(dy) == where.base && where.base.is_contiguous() && may_reuse) return dy;
  const Tensor copy = as_strided(zeros({where.length}, options_of(dy)), where.base);
  return copy.copy_(dy);
}

}  // namespace

// The base of a view of a view is the tensor that owns the memory, so bases form no chains.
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
  Tensor view = make_view(x, layout);
  if (detail::is_tracked(x)) attach_view(view, "as_strided", x);
  return op.result(std::move(view));
}

Tensor root_of(const Tensor& x) { return x.impl().base ? Tensor(x.impl().base) : x; }

void renew_view(const Tensor& view) {
  const Tensor base = root_of(view);
  view.impl().recorded_writes = base.impl().recorded_writes;
  attach_view(view, "view", base);
}

// A write is recorded if the source or the overwritten values require a gradient. Three kinds of
// write cannot be recorded, and each throws instead of giving a wrong gradient.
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
  const ViewInBase where(layout_of(base), layout_of(target));
  const bool is_whole = where.base == where.view;

  // For y[1] = v, `inside` is the backward function for v, and returns dy[1]. `outside` is the
  // backward function for the old y, and returns dy with row 1 set to zero.
  //
  // A loop that fills n rows makes n such nodes, and if each copied all of dy, that would cost n^2.
  // So `outside` zeroes the row in place where it can. `inside` runs first, and must then return a
  // copy of the row, or its result would be zeroed too.
  const auto inside = [where, is_whole](const Tensor& dy) {
    return is_whole ? dy : as_strided(laid_out_as_base(dy, where, false), where.view).clone();
  };
  const auto outside = [where](const Tensor& dy) {
    Tensor rest = laid_out_as_base(dy, where, true);
    as_strided(rest, where.view).zero_();
    return rest;
  };

  detail::Edges edges;
  wrt(source, inside).add_to(edges, base);
  // A write of the whole base leaves nothing of the old values, so they need no edge. But a node
  // with no edges would look like a leaf, so after y.fill_(0) the edge stays, and gives zeros.
  if (!is_whole || edges.empty()) wrt(base, outside).add_to(edges, base);
  detail::attach(base, name, std::move(edges));
  ++base.impl().recorded_writes;  // this makes the nodes of all the base's views stale
}

}  // namespace wick
