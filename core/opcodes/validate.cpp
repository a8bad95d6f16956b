// The validator: the requirements of opcodes.inc, as code.
//
// Ops check their own arguments, with messages meant for users. The instructions that they emit are
// therefore valid, and are not checked again. The tests do validate every instruction, and so must
// any code that takes instructions from outside the process.
#include <algorithm>
#include <utility>

#include "backend.hpp"
#include "instruction.hpp"
#include "signature.hpp"
#include "window.hpp"

namespace wick {

namespace {

class Validator {
 public:
  explicit Validator(const Instruction& instruction) : in_(instruction) {}

  void run() const {
    if (static_cast<size_t>(in_.opcode) >= kOpcodes.size()) {
      fail<ValueError>("there is no opcode {}.", static_cast<int>(in_.opcode));
    }
    check_views();
    check_operands();
    const Check check = info(in_.opcode).check;
    if (check != Check::range && check != Check::depend) check_overlap();  // those write nothing
  }

 private:
  using Check = OpcodeInfo::Check;

  void require(bool holds, std::string_view requirement) const {
    if (!holds) fail<ValueError>("invalid {} instruction: {}.", info(in_.opcode).name, requirement);
  }

  // Requires one output, and as inputs, `views` views followed by `scalars` scalars.
  void require_operands(size_t views, size_t scalars) const {
    require(in_.outputs.size() == 1 && in_.inputs.size() == views + scalars,
            "the number of operands is wrong");
    for (size_t i = 0; i < in_.inputs.size(); ++i) {
      require((in_.inputs[i].view != nullptr) == (i < views), "a view and a scalar are mixed up");
    }
  }

  void check_view(const View& view, Device device) const {
    require(view.storage != nullptr && view.storage->device() == device, "devices differ");
    require(static_cast<int>(view.dtype) < kDTypeCount, "a dtype is unknown");
    const Layout& layout = view.layout;
    require(layout.strides.size() == layout.rank(), "a shape and its strides differ in rank");
    check_shape(layout.shape);
    require(layout.fits_within(view.storage->bytes() / size_of(view.dtype)),
            "a view reaches outside its storage");
  }

  void check_views() const {
    require(!in_.outputs.empty(), "it has no output");
    const View* first = in_.outputs[0].view;
    require(first != nullptr && first->storage != nullptr, "the first operand must be a view");
    for (const Argument& output : in_.outputs) {
      require(output.view != nullptr, "an output must be a view");
      check_view(*output.view, first->storage->device());
      require(output.view->layout.numel() > 0, "an output is empty");
    }
    for (const Argument& input : in_.inputs) {
      require((input.view == nullptr) != (input.scalar == nullptr), "an input is missing");
      if (input.view != nullptr) check_view(*input.view, first->storage->device());
    }
  }

  void check_overlap() const {
    const bool is_map = in_.opcode == Opcode::elementwise || in_.opcode == Opcode::foreach;
    for (size_t i = 0; i < in_.outputs.size(); ++i) {
      const View& y = in_.output(i);
      require(!y.layout.overlaps_itself(), "an output overlaps itself");
      for (size_t j = 0; j < i; ++j) require(!y.may_overlap(in_.output(j)), "outputs overlap");
      for (size_t j = 0; j < in_.inputs.size(); ++j) {
        if (in_.inputs[j].view == nullptr || !y.may_overlap(in_.input(j))) continue;
        const bool same_group = in_.opcode != Opcode::foreach ||
                                i / in_.program->outputs().size() == j / in_.views_per_group();
        require(is_map && same_group && y.is_same(in_.input(j)), "an output overlaps an input");
      }
    }
  }

  void check_program() const {
    require(in_.program != nullptr, "it needs a program");
    require(static_cast<int>(in_.compute) < kDTypeCount &&
                compute_type(in_.compute) == in_.compute && in_.program->accepts(in_.compute),
            "the program does not exist for its compute type");
    require((in_.program->reduced_dims() != 0) == (in_.opcode == Opcode::map_reduce),
            "only a map_reduce has reductions, and it needs one");
  }

  // The program's inputs are `implicit` non-operands, such as a matmul's result, then `inputs`.
  void check_map(std::span<const Argument> inputs, size_t implicit) const {
    check_program();
    require(in_.outputs.size() == in_.program->outputs().size() &&
                inputs.size() + implicit == static_cast<size_t>(in_.program->inputs()),
            "the operands do not match the program");
    const Dims& shape = in_.output().shape();
    for (const Argument& y : in_.outputs) {
      require(y.view->shape() == shape, "outputs differ in shape");
    }
    for (const Argument& x : inputs) {
      require(x.view == nullptr || broadcasts_to(x.view->shape(), shape),
              "an input does not broadcast to the output");
    }
  }

  void check_foreach() const {
    check_program();
    const size_t outputs = in_.program->outputs().size();
    require(in_.outputs.size() % outputs == 0, "a group lacks outputs");
    const size_t views = in_.views_per_group();
    const size_t scalars = in_.inputs.size() - views * in_.groups();
    require(views > 0 && views + scalars == static_cast<size_t>(in_.program->inputs()),
            "the operands do not match the program");
    for (const Argument& x : in_.inputs.first(views * in_.groups())) {
      require(x.view != nullptr, "scalars come last");
    }
    const auto check_member = [&](const View& member, size_t group, bool is_number) {
      require(member.dtype == in_.compute && member.layout.is_contiguous() &&
                  (is_number || member.shape() == in_.output(group * outputs).shape()),
              "a group's views must be contiguous, of one shape and of the compute type");
    };
    for (size_t i = 0; i < in_.outputs.size(); ++i) check_member(in_.output(i), i / outputs, false);
    for (size_t k = 0; k < views; ++k) {
      const bool is_number = in_.is_number_in_each_group(k);
      for (size_t g = 0; g < in_.groups(); ++g)
        check_member(in_.input(g * views + k), g, is_number);
    }
    for (const Argument& x : in_.inputs.last(scalars)) {
      require(x.view == nullptr, "scalars come last");
    }
  }

  void check_reduction() const {
    require_operands(1, 0);
    const View& x = in_.input();
    const View& y = in_.output();
    require(y.layout.rank() == x.layout.rank() && broadcasts_to(y.shape(), x.shape()),
            "the output is no reduction of the input");
    if (in_.opcode == Opcode::max || in_.opcode == Opcode::min) {
      require(x.layout.numel() > 0 && !is_complex(x.dtype), "it needs real values to compare");
    }
    require(in_.opcode != Opcode::mean || kind_of(x.dtype) >= Kind::floating,
            "integers have no mean");
  }

  void check_matmul() const {
    require(
        in_.inputs.size() >= 2 && in_.inputs[0].view != nullptr && in_.inputs[1].view != nullptr,
        "it needs two views");
    if (in_.program == nullptr) {
      require_operands(2, 0);
    } else {
      check_map(in_.inputs.subspan(2), 1);
      require(in_.compute == compute_type(in_.input().dtype),
              "the compute type is not the matmul's");
    }
    const Dims& a = in_.input(0).shape();
    const Dims& b = in_.input(1).shape();
    const Dims& y = in_.output().shape();
    const int64_t batch = y.size() - 2;
    require(batch >= 0 && a.size() == y.size() && b.size() == y.size() && a[batch] == y[batch] &&
                a.back() == b[batch] && b.back() == y.back() &&
                broadcasts_to(a.first(batch), y.first(batch)) &&
                broadcasts_to(b.first(batch), y.first(batch)),
            "the shapes do not multiply");
    const DType dtype = in_.input().dtype;
    const bool may_mix =
        dtype == DType::bfloat16 && in_.input().storage->backend().multiplies_mixed_dtypes();
    for (const DType other : {in_.input(1).dtype, in_.output().dtype}) {
      require(other == dtype || (may_mix && other == DType::float32), "dtypes differ");
    }
    require(in_.output().dtype != DType::bool_ && in_.output().layout.is_contiguous(),
            "the output must be contiguous numbers");
  }

  void check_signature() const {
    const std::string problem = mismatch_with_signature(in_);
    require(problem.empty(), problem);
  }

  WindowOperands checked_window() const {
    check_signature();
    const WindowOperands operands(in_);
    const auto& [down, across] = operands.window;
    for (const Axis& axis : {down, across}) {
      const auto [least, most] = std::minmax({axis.taps, axis.stride, axis.dilation});
      require(least >= 1 && axis.padding >= 0 && std::max(most, axis.padding) <= kMaxWindowSetting,
              "a setting of the window is out of range");
      require(axis.reach() <= axis.padded(), "the window is larger than the padded image");
    }
    require(operands.y->shape().last(2) == Dims{down.outputs(), across.outputs()},
            "there must be one output for each window");
    return operands;
  }

  void check_convolution() const {
    const WindowOperands operands = checked_window();
    const int64_t channels = operands.x->shape()[1];
    const Dims& w = operands.w->shape();
    require(channels % w[1] == 0 && w[0] % (channels / w[1]) == 0,
            "the channels do not divide into groups");
  }

  void check_pooling() const {
    const Window window = checked_window().window;
    require(window.taps() <= kMaxPoolingTaps, "the window has too many taps");
    require(2 * window.down.padding <= window.down.taps &&
                2 * window.across.padding <= window.across.taps,
            "the padding is more than half of the kernel");
  }

  void check_attention() const {
    check_signature();
    const int64_t features = std::max(in_.input(0).shape().back(), in_.input(2).shape().back());
    require(features <= kMaxHeadFeatures, "a head has too many features");
  }

  void check_norm() const {
    check_signature();
    require(in_.input(1).layout.numel() <= kMaxNormFeatures, "there are too many features");
  }

  void check_sum_of_squares() const {
    require(!in_.inputs.empty(), "it has no input");
    require_operands(in_.inputs.size(), 0);
    require(in_.output().dtype == DType::float64 && in_.output().shape().empty(),
            "the output must be one float64");
    for (const Argument& x : in_.inputs) {
      const DType dtype = x.view->dtype;
      require(dtype == in_.input().dtype && is_floating(dtype) && dtype == compute_type(dtype) &&
                  x.view->layout.is_contiguous(),
              "the inputs must be contiguous, and all float32 or all float64");
    }
  }

  void check_map_reduce() const {
    check_program();
    require(in_.outputs.size() == in_.program->outputs().size() &&
                std::cmp_equal(in_.inputs.size(), in_.program->inputs()),
            "the operands do not match the program");
    require(in_.program->has_room_for_reductions(), "it has too many reductions");
    const Dims shape = in_.broadcast_shape();
    check_shape(shape);
    const auto spans_it = [&](const Argument& x) {
      return x.view != nullptr && x.view->shape() == shape;
    };
    require(shape.product() > 0 && std::ranges::any_of(in_.inputs, spans_it),
            "an input must have the whole shape, and it must not be empty");
    const Dims kept = without_dims(shape, in_.program->reduced_dims());
    for (const Argument& y : in_.outputs) {
      require(y.view->shape() == shape || y.view->shape() == kept, "an output has a wrong shape");
    }
  }

  void check_operands() const {
    const Check check = info(in_.opcode).check;
    require(in_.program == nullptr || check == Check::elementwise || check == Check::foreach ||
                check == Check::matmul || check == Check::map_reduce,
            "it takes no program");
    switch (check) {
      case Check::operands:
        return check_signature();
      case Check::convolution:
        return check_convolution();
      case Check::pooling:
        return check_pooling();
      case Check::elementwise:
        return check_map(in_.inputs, 0);
      case Check::foreach:
        return check_foreach();
      case Check::reduction:
        return check_reduction();
      case Check::matmul:
        return check_matmul();
      case Check::attention:
        return check_attention();
      case Check::norm:
        return check_norm();
      case Check::sum_of_squares:
        return check_sum_of_squares();
      case Check::map_reduce:
        return check_map_reduce();
      case Check::range:
        require_operands(1, 2);
        return require(in_.input().layout.numel() > 0 && !is_complex(in_.input().dtype),
                       "it needs real values");
      case Check::depend:
        return;
    }
  }

  const Instruction& in_;
};

}  // namespace

void validate(const Instruction& instruction) { Validator(instruction).run(); }

}  // namespace wick
