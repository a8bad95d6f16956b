// The rules of instruction.hpp, as code.
//
// Ops check their own arguments, with messages meant for users, so what they emit is valid and
// is not checked again. The tests do check it, for every instruction they cause, and so must
// anything that takes instructions from outside the process.
#include <algorithm>

#include "check.hpp"
#include "instruction.hpp"

namespace wick {

namespace {

class Validator {
 public:
  explicit Validator(const Instruction& instruction) : in_(instruction) {}

  void run() const {
    if (static_cast<int>(in_.opcode) >= kOpcodeCount) {
      fail<ValueError>("there is no opcode {}.", static_cast<int>(in_.opcode));
    }
    check_views();
    check_operands();
    check_overlap();
  }

 private:
  void require(bool holds, const char* rule) const {
    if (!holds) fail<ValueError>("invalid {} instruction: {}.", to_string(in_.opcode), rule);
  }

  // `inputs` has a letter for each: v for a view, s for any scalar and i for an integer.
  void require_operands(size_t outputs, std::string_view inputs) const {
    require(in_.outputs.size() == outputs && in_.inputs.size() == inputs.size(),
            "the number of operands is wrong");
    for (size_t i = 0; i < inputs.size(); ++i) {
      require((in_.inputs[i].view != nullptr) == (inputs[i] == 'v'),
              "a view and a scalar are mixed up");
      require(inputs[i] != 'i' || in_.scalar(i).is_integral(), "a scalar must be an integer");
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
    require(!in_.outputs.empty() || !in_.inputs.empty(), "it has no operands");
    const View* first = (in_.outputs.empty() ? in_.inputs : in_.outputs)[0].view;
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
  }

  // `inputs` feed the program, after `implicit` values that are no operand.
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
    require(!in_.outputs.empty() && in_.outputs.size() % outputs == 0, "a group lacks outputs");
    const size_t views = in_.views_per_group();
    const size_t scalars = in_.inputs.size() - views * in_.groups();
    require(views > 0 && views + scalars == static_cast<size_t>(in_.program->inputs()),
            "the operands do not match the program");
    const auto check_member = [&](const Argument& member, size_t group) {
      require(member.view != nullptr && member.view->dtype == in_.compute &&
                  member.view->layout.is_contiguous() &&
                  member.view->shape() == in_.output(group * outputs).shape(),
              "a group's views must be contiguous, of one shape and of the compute type");
    };
    for (size_t i = 0; i < in_.outputs.size(); ++i) check_member(in_.outputs[i], i / outputs);
    for (size_t i = 0; i < views * in_.groups(); ++i) check_member(in_.inputs[i], i / views);
    for (const Argument& x : in_.inputs.last(scalars)) {
      require(x.view == nullptr, "scalars come last");
    }
  }

  void check_reduction() const {
    require_operands(1, "v");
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

  // Every operand has the same rows, whatever their lengths.
  void require_same_rows() const {
    const Dims& shape = in_.output().shape();
    for (const auto arguments : {in_.outputs, in_.inputs}) {
      for (const Argument& argument : arguments) {
        const Dims& own = argument.view->shape();
        require(!own.empty() && own.size() == shape.size() &&
                    own.first(own.size() - 1) == shape.first(shape.size() - 1),
                "the operands differ in their rows");
      }
    }
  }

  void check_row_op(size_t outputs) const {
    require_operands(outputs, "v");
    require_same_rows();
    const View& x = in_.input();
    require(x.layout.numel() > 0, "the input is empty");
    require(in_.opcode == Opcode::cumsum || !is_complex(x.dtype), "it needs real values");
    const bool picks = in_.opcode == Opcode::argmax || in_.opcode == Opcode::argmin;
    for (const Argument& y : in_.outputs) {
      require(y.view->shape().back() == (picks ? 1 : x.shape().back()), "a row's length is wrong");
    }
  }

  void require_indices(const View& view, const Dims& shape) const {
    require(view.dtype == DType::int64 && view.shape() == shape,
            "indices must be int64, and of the right shape");
  }

  void require_same_dtype(const View& a, const View& b) const {
    require(a.dtype == b.dtype, "dtypes differ");
  }

  void check_matmul() const {
    require(!in_.outputs.empty() && in_.inputs.size() >= 2 && in_.inputs[0].view != nullptr &&
                in_.inputs[1].view != nullptr,
            "it needs an output and two views");
    if (in_.program == nullptr) {
      require_operands(1, "vv");
    } else {
      check_map(in_.inputs.subspan(2), 1);
      require(in_.compute == compute_type(in_.input().dtype),
              "the compute type is not the product's");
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
    require_same_dtype(in_.input(0), in_.input(1));
    require_same_dtype(in_.input(0), in_.output());
    require(in_.output().dtype != DType::bool_ && in_.output().layout.is_contiguous(),
            "the output must be contiguous numbers");
  }

  void check_cross_entropy() const {
    require_operands(in_.outputs.size() == 2 ? 2 : 1, "vvii");
    const View& logits = in_.input(0);
    require(logits.layout.rank() == 2 && logits.layout.numel() > 0 && is_floating(logits.dtype),
            "the logits must be a floating matrix");
    require_indices(in_.input(1), logits.shape().first(1));
    for (size_t i = 0; i < in_.outputs.size(); ++i) {
      const View& y = in_.output(i);
      require(y.shape() == (i == 0 ? Dims() : logits.shape()) && y.layout.is_contiguous() &&
                  is_floating(y.dtype),
              "an output has the wrong shape or dtype");
    }
  }

  void check_fill(std::string_view inputs, DType one, DType other) const {
    require_operands(1, inputs);
    const View& y = in_.output();
    require(y.layout.is_contiguous() && (y.dtype == one || y.dtype == other),
            "the output has the wrong layout or dtype");
  }

  void check_operands() const {
    const Opcode opcode = in_.opcode;
    require(in_.program == nullptr || opcode == Opcode::elementwise || opcode == Opcode::foreach ||
                opcode == Opcode::matmul,
            "it takes no program");
    switch (opcode) {
      case Opcode::elementwise:
        return check_map(in_.inputs, 0);
      case Opcode::foreach:
        return check_foreach();
      case Opcode::sum:
      case Opcode::mean:
      case Opcode::prod:
      case Opcode::max:
      case Opcode::min:
        return check_reduction();
      case Opcode::argmax:
      case Opcode::argmin:
        check_row_op(1);
        return require_indices(in_.output(), in_.output().shape());
      case Opcode::sort_ascending:
      case Opcode::sort_descending:
        check_row_op(2);
        require_same_dtype(in_.output(0), in_.input());
        return require_indices(in_.output(1), in_.input().shape());
      case Opcode::cumsum:
        return check_row_op(1);
      case Opcode::softmax:
      case Opcode::log_softmax:
        check_row_op(1);
        return require(is_floating(in_.input().dtype) && is_floating(in_.output().dtype),
                       "it needs floating values");
      case Opcode::gather:
        require_operands(1, "vv");
        require_same_rows();
        require_same_dtype(in_.output(), in_.input());
        return require_indices(in_.input(1), in_.output().shape());
      case Opcode::scatter:
      case Opcode::scatter_add:
        require_operands(1, "vvv");
        require_same_rows();
        require_same_dtype(in_.output(), in_.input());
        require_indices(in_.input(1), in_.input().shape());
        return require_indices(in_.input(2), in_.input().shape());
      case Opcode::matmul:
        return check_matmul();
      case Opcode::cross_entropy:
        return check_cross_entropy();
      case Opcode::iota:
        return check_fill("", DType::int64, DType::int64);
      case Opcode::uniform:
      case Opcode::normal:
        return check_fill("ii", DType::float32, DType::float64);
      case Opcode::integers:
        return check_fill("iii", DType::int64, DType::int64);
      case Opcode::check_index:
      case Opcode::check_label:
      case Opcode::check_probability:
      case Opcode::check_divisor:
        require_operands(0, "vss");
        return require(!is_complex(in_.input().dtype), "it needs real values");
    }
  }

  const Instruction& in_;
};

}  // namespace

void validate(const Instruction& instruction) { Validator(instruction).run(); }

}  // namespace wick
