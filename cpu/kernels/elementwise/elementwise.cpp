// Elementwise instructions: simplify the loops, split them among threads, and call the interpreter.
#include "interpreter.hpp"
#include "kernels.hpp"
#include "loops/loops_2d.hpp"

namespace wick::cpu {

namespace {

StridedLoop loop_of(const Instruction& instruction) {
  const Layout* layouts[Interpreter::kMostOperands];
  size_t views = 0;
  for (const auto list : {instruction.outputs, instruction.inputs}) {
    for (const Argument& argument : list) {
      if (argument.view != nullptr) layouts[views++] = &argument.view->layout;
    }
  }
  return {instruction.output().shape(), std::span(layouts, views), StridedLoop::Order::memory};
}

class Mapper {
 public:
  explicit Mapper(const Instruction& instruction)
      : in_(instruction), loop_(loop_of(instruction)), work_(in_.program->bytecode().work) {
    if (loop_.rank > 2) loop_.avoid_short_rows();  // in 2-d, tiles already join short rows
    // Wide elements take longer to move, and 16-bit ones must be converted.
    const int64_t size = size_of(in_.output().dtype);
    if ((size >= 8 || size == 2) && !is_copy()) ++work_;
  }

  void operator()(Context& caller) const {
    for_each_loop_2d(caller, loop_, work_, [this](Context& context, const Loop2d& part) {
      is_copy() ? copy(part) : interpreter_for(part).run(context, part.rows, part.columns);
    });
  }

  // Returns null unless a single 2-d loop, on a single thread, covers the whole instruction.
  Prepared prepare(bool is_frozen) const {
    if (loop_.rank > 2 || (is_copy() && in_.output().dtype != in_.compute)) return nullptr;
    if (!is_frozen && (is_copy() || is_worth_threads(loop_.numel * work_))) return nullptr;
    const Loop2d whole{0, 0, loop_.rows(), loop_.row_length()};
    return interpreter_for(whole).prepare(whole.rows, whole.columns, is_frozen);
  }

 private:
  // A copy or a fill has nothing to compute, so its elements need not go through the compute type.
  bool is_copy() const {
    const View* x = in_.program->is_identity() ? in_.inputs[0].view : nullptr;
    return in_.program->is_identity() && (x == nullptr || (x->dtype == in_.output().dtype &&
                                                           in_.compute == compute_type(x->dtype)));
  }

  void copy(const Loop2d& part) const {
    const Block to = block_of(in_.output(), loop_, 0, part);
    alignas(16) std::byte element[16];
    Block from{element, to.dtype, 0, 0};
    if (in_.inputs[0].view != nullptr) {
      from = block_of(in_.input(), loop_, 1, part);
    } else {
      with_compute_type(in_.compute, [&]<class T>(T) {
        const T value = scalar_as<T>(in_.scalar(0));
        store(from, &value, 1);
      });
    }
    if (from.data != to.data) copy_block(to, from, part.columns, part.rows);
  }

  Interpreter interpreter_for(const Loop2d& part) const {
    Interpreter interpreter(*in_.program, in_.compute);
    int views = 0;
    for (const auto list : {in_.outputs, in_.inputs}) {
      for (const auto [view, scalar] : list) {
        view != nullptr ? interpreter.add(block_of(*view, loop_, views++, part), view)
                        : interpreter.add(*scalar);
      }
    }
    return interpreter;
  }

  const Instruction& in_;
  StridedLoop loop_;
  int64_t work_;  // for each element
};

// The kernel of `foreach`. Every thread takes a share of every group, so the threads are woken once
// for the whole instruction, and not once for each tensor.
class GroupMapper {
 public:
  explicit GroupMapper(const Instruction& instruction)
      : in_(instruction),
        groups_(in_.groups()),
        outputs_(in_.program->outputs().size()),
        inputs_(in_.views_per_group()),
        prototype_(*in_.program, in_.compute) {
    for (size_t g = 0; g < groups_; ++g) {
      work_ += in_.output(g * outputs_).layout.numel() * in_.program->bytecode().work;
    }
    for (size_t k = 0; k < outputs_ + inputs_; ++k) {
      const bool is_number = k >= outputs_ && in_.is_number_in_each_group(k - outputs_);
      prototype_.add(Block{nullptr, in_.compute, is_number ? 0 : 1});
    }
    for (const Argument& x : in_.inputs.subspan(groups_ * inputs_)) prototype_.add(*x.scalar);
  }

  void operator()(Context& caller) const {
    const int64_t shares = threads_for(caller, work_);
    parallel_pieces(caller, shares, shares, [&](Context& context, int64_t share, int64_t) {
      Interpreter interpreter = prototype_;
      size_t group = 0;
      const auto next = [&] {
        int64_t length = 0;  // a small group has no elements for the later shares
        while (length <= 0 && group < groups_) length = place(interpreter, group++, share, shares);
        return length;
      };
      interpreter.run_rows(context, std::cref(next));
    });
  }

 private:
  // Points the interpreter at one share of a group, and returns its length.
  int64_t place(Interpreter& interpreter, size_t group, int64_t share, int64_t shares) const {
    const int64_t numel = in_.output(group * outputs_).layout.numel();
    const int64_t size = shares == 1 ? numel : round_up(ceil_div(numel, shares), 128);
    const int64_t begin = std::min(share * size, numel);
    const int64_t element = size_of(in_.compute);
    for (size_t k = 0; k < outputs_ + inputs_; ++k) {
      const View& x = k < outputs_ ? in_.output(group * outputs_ + k)
                                   : in_.input(group * inputs_ + k - outputs_);
      interpreter[k].data =
          x.storage->memory() + (x.layout.offset + begin * interpreter[k].stride) * element;
    }
    return std::min(size, numel - begin);
  }

  const Instruction& in_;
  size_t groups_;
  size_t outputs_;  // of each group
  size_t inputs_;   //
  int64_t work_ = 0;
  Interpreter prototype_;  // has everything but the operands' addresses
};

}  // namespace

void run_elementwise(Context& context, const Instruction& instruction) {
  Mapper{instruction}(context);
}

Prepared prepare_elementwise(const Instruction& instruction, bool is_frozen) {
  const Mapper mapper(instruction);
  const Prepared whole = mapper.prepare(is_frozen);
  return whole ? whole : mapper;
}

void run_foreach(Context& caller, const Instruction& instruction) {
  GroupMapper{instruction}(caller);
}

Prepared prepare_foreach(const Instruction& instruction) { return GroupMapper(instruction); }

}  // namespace wick::cpu
