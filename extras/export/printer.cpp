// The loops of each opcode. printer.hpp has the idea, and core/opcodes/opcodes.inc their meanings.
#include "printer.hpp"

#include <algorithm>

#include "check.hpp"
#include "strided_loop.hpp"

namespace wick::c {

namespace {

std::string plus(const std::string& a, const std::string& b) {
  if (a == "0" || b == "0") return a == "0" ? b : a;
  return b[0] == '-' ? a + " - " + b.substr(1) : a + " + " + b;
}

std::string times(const std::string& index, int64_t factor) {
  if (index == "0" || factor == 0) return "0";
  return fmt::format("{}{}{}", factor < 0 ? "-" : "", factor == 1 ? index : term(index),
                     std::abs(factor) == 1 ? "" : fmt::format(" * {}", std::abs(factor)));
}

Indices with(Indices indices, const Indices& more) {
  indices.insert(indices.end(), more.begin(), more.end());
  return indices;
}

// A long sum of floats loses digits, so it is kept in a double. A short one is not, since many
// small processors have no hardware for doubles.
DType sum_type(DType dtype, int64_t terms) {
  return dtype == DType::float32 && terms > 512 ? DType::float64 : compute_type(dtype);
}

}  // namespace

// ---- Loops, loads and stores ----

void Printer::open(const std::string& head) {
  line("{}{{", head);
  ++depth_;
}

void Printer::close_to(int depth) {
  while (depth_ > depth) {
    --depth_;
    line("}}");
  }
}

std::string Printer::loop(const std::string& name, int64_t count, int64_t step) {
  if (count == step) return "0";
  open(fmt::format("for (long {0} = 0; {0} < {1}; {2}) ", name, count,
                   step == 1 ? "++" + name : fmt::format("{} += {}", name, step)));
  return name;
}

// Their body is a block even if no loop is printed, so it may declare variables.
Indices Printer::loops(char letter, const Dims& shape) {
  if (shape.product() == 1) open("");
  Indices indices;
  for (const int64_t size : shape)
    indices.push_back(loop(letter + std::to_string(indices.size()), size));
  return indices;
}

// The indices are lined up at the right, and a size of 1 ignores its index. That is broadcasting.
std::string Printer::element(const Value& x, const Indices& indices) const {
  const auto& [shape, strides, offset] = x.layout;
  std::string position = std::to_string(offset);
  for (int64_t d = 0; d < shape.size(); ++d) {
    const std::string& index = indices[indices.size() - shape.size() + d];
    if (shape[d] != 1) position = plus(position, times(index, strides[d]));
  }
  return fmt::format("{}[{}]", names_[x.slot], position);
}

std::string Printer::load(const Value& x, const Indices& indices, DType as) {
  if (!x.is_view()) return literal(scalars_[x.scalar], as);
  return expressions.convert(element(x, indices), x.dtype, as);
}

void Printer::store(const Value& y, const Indices& indices, const std::string& value, DType from) {
  line("{} = {};", element(y, indices), expressions.convert(value, from, y.dtype));
}

void Printer::add_to(const std::string& sum, const std::string& addend, DType compute) {
  if (is_floating(compute)) return line("{} += {};", sum, addend);
  line("{} = {};", sum, expressions.apply("add", compute, {sum, addend}));
}

// The program's inputs are `values`, and then the task's from `first_input` on. A step becomes part
// of the expression that uses it, unless it is long or is used twice. With several outputs, all are
// computed before the first is stored, since an output may be an input.
void Printer::run_program(const Task& task, std::vector<std::string> values, size_t first_input,
                          const Indices& indices) {
  const Program& program = *task.head.program;
  const DType compute = task.head.compute;
  const std::span<const Step> steps = program.steps();
  std::vector<int> uses(steps.size());
  for (const int output : program.outputs()) uses[output] += std::ssize(task.outputs);
  for (const Step& step : steps) {
    for (const int argument : step.arguments()) ++uses[argument];
  }

  for (size_t i = values.size(); i < steps.size(); ++i) {
    std::vector<std::string> arguments;
    for (const int argument : steps[i].arguments()) arguments.push_back(values[argument]);
    if (steps[i].op == ScalarOp::input) {
      const Value& x = task.inputs[first_input++];
      values.push_back(uses[i] > 0 ? load(x, indices, compute) : "");
      if (!x.is_view()) continue;
    } else if (steps[i].op == ScalarOp::constant) {
      values.push_back(literal(steps[i].constant, compute));
      continue;
    } else {
      values.push_back(expressions.apply(info(steps[i].op).name, compute, arguments));
    }
    if (uses[i] < 2 && values[i].size() < 60) continue;
    line("const {} v{} = {};", type_name(compute), i, values[i]);
    values[i] = fmt::format("v{}", i);
  }
  for (size_t i = 0; i < task.outputs.size(); ++i) {
    store(task.outputs[i], indices, values[program.outputs()[i]], compute);
  }
}

// Prints body(first, width) for the whole tiles of `count` columns, and once more for what is left.
// A tile's sums are a small local array of a constant size, which a compiler keeps in registers.
void Printer::for_each_tile(int64_t count, int64_t most, const auto& body) {
  const int64_t whole = count / most * most;
  for (const int64_t width : {whole > 0 ? most : 0, count - whole}) {
    if (width == 0) continue;
    const Scope scope(*this);
    if (whole > 0 && count > whole && (width < most || whole == most)) open("");
    body(width == most ? loop("left", whole, most) : std::to_string(whole), width);
  }
}

// ---- The opcodes ----

void Printer::print(const Task& task) {
  const Scope scope(*this);
  switch (info(task.head.opcode).check) {
    using enum OpcodeInfo::Check;
    case elementwise:
      return Printer::elementwise(task);
    case foreach:
      return Printer::foreach (task);
    case reduction:
      return Printer::reduction(task);
    case matmul:
      return Printer::matmul(task);
    case range:
      return check(task);
    case convolution:
      return Printer::convolution(task);
    case pooling:
      return max_pool(task);
    default:
      return along_rows(task);
  }
}

// StridedLoop merges what loops it can, so contiguous tensors of any rank need just one.
void Printer::elementwise(Task task) {
  std::vector<Layout*> layouts;
  for (auto* values : {&task.outputs, &task.inputs}) {
    for (Value& x : *values) layouts.push_back(&x.layout);
  }
  const StridedLoop merged(layouts[0]->shape, layouts, StridedLoop::Order::memory);
  const auto dims = [&](const int64_t* x) { return Dims(x, x + merged.rank); };
  for (size_t i = 0; i < layouts.size(); ++i) {
    *layouts[i] = {dims(merged.shape), dims(merged.strides[i]), layouts[i]->offset};
  }
  run_program(task, {}, 0, loops('i', layouts[0]->shape));
}

void Printer::foreach (const Task& task) {
  const auto views = std::ranges::count_if(task.inputs, &Value::is_view);
  const auto outputs = std::ssize(task.head.program->outputs());
  const auto inputs = views * outputs / std::ssize(task.outputs);
  for (int64_t i = 0; i * outputs < std::ssize(task.outputs); ++i) {
    Task group{{task.head,
                {&task.outputs[i * outputs], &task.outputs[i * outputs] + outputs},
                {&task.inputs[i * inputs], &task.inputs[i * inputs] + inputs}}};
    group.inputs.insert(group.inputs.end(), task.inputs.begin() + views, task.inputs.end());
    const Scope scope(*this);
    elementwise(group);
  }
}

void Printer::reduction(const Task& task) {
  const Opcode opcode = task.head.opcode;
  const Value& x = task.inputs[0];
  const Value& y = task.outputs[0];
  Dims reduced = x.layout.shape;
  for (int64_t d = 0; d < reduced.size(); ++d) reduced[d] = y.layout.shape[d] == 1 ? reduced[d] : 1;
  const bool is_extreme = opcode == Opcode::max || opcode == Opcode::min;
  const DType compute = sum_type(x.dtype, is_extreme ? 1 : reduced.product());

  const Indices kept = loops('i', y.layout.shape);
  line("{} result = {};", type_name(compute),
       is_extreme ? load(x, kept, compute) : literal(opcode == Opcode::prod ? 1 : 0, compute));
  {
    const Scope scope(*this);
    Indices both = loops('j', reduced);
    std::ranges::transform(kept, both, both.begin(), plus);
    const char* combine = opcode == Opcode::max    ? "maximum"
                          : opcode == Opcode::min  ? "minimum"
                          : opcode == Opcode::prod ? "mul"
                                                   : "add";
    line("result = {};", expressions.apply(combine, compute, {"result", load(x, both, compute)}));
  }
  if (opcode == Opcode::mean) line("result /= {};", literal(reduced.product(), compute));
  store(y, kept, "result", compute);
}

// The register tile of docs/course-matmul.md. The innermost loop runs along a row of b and has no
// sum that waits for another, so a compiler may vectorize that loop without reordering any
// addition.
void Printer::matmul(const Task& task) {
  const Dims& shape = task.outputs[0].layout.shape;
  const int64_t m = shape[shape.size() - 2];
  const int64_t height = m % 4 == 0 ? 4 : m % 3 == 0 ? 3 : m % 2 == 0 ? 2 : 1;
  const DType compute = compute_type(task.inputs[0].dtype);
  const Indices batch = loops('b', shape.first(shape.size() - 2));
  for_each_tile(shape.back(), height == 1 ? 64 : 32, [&](const std::string& left, int64_t width) {
    const std::string top = loop("top", m, height);
    line("{} sums[{}] = {{0}};", type_name(compute), height * width);
    const auto for_each_sum = [&](const auto& body) {
      const Scope scope(*this);
      const std::string i = loop("i", height);
      const std::string j = loop("j", width);
      body(fmt::format("sums[{}]", plus(times(i, width), j)), plus(top, i), plus(left, j));
    };
    {
      const Scope scope(*this);
      const std::string k = loop("k", task.inputs[0].layout.shape.back());
      for_each_sum([&](const std::string& sum, const std::string& i, const std::string& j) {
        const std::string a = load(task.inputs[0], with(batch, {i, k}), compute);
        const std::string b = load(task.inputs[1], with(batch, {k, j}), compute);
        add_to(sum, expressions.apply("mul", compute, {a, b}), compute);
      });
    }
    for_each_sum([&](const std::string& sum, const std::string& i, const std::string& j) {
      if (task.head.program != nullptr) return run_program(task, {sum}, 2, with(batch, {i, j}));
      store(task.outputs[0], with(batch, {i, j}), sum, compute);
    });
  });
}

// The opcodes that work along the last dimension.
void Printer::along_rows(const Task& task) {
  const Opcode opcode = task.head.opcode;
  const Value& y = task.outputs[0];
  const Value& x = task.inputs.at(0);
  const int64_t length = x.layout.shape.back();
  const DType compute = compute_type(x.dtype);
  const Indices row = loops('i', y.layout.shape.first(y.layout.rank() - 1));
  const auto at = [&](const Value& v, const std::string& j) { return element(v, with(row, {j})); };

  if (opcode == Opcode::argmax || opcode == Opcode::argmin) {
    line("long best = 0;");
    const std::string beats = expressions.apply(opcode == Opcode::argmax ? "above" : "below",
                                                compute, {at(x, "j"), at(x, "best")});
    line("for (long j = 1; j < {}; ++j) best = {} ? j : best;", length, beats);
    line("{} = best;", at(y, "0"));
  } else if (opcode == Opcode::cumsum) {
    const DType wide = sum_type(x.dtype, length);
    line("{} sum = 0;", type_name(wide));
    const Indices place = with(row, {loop("j", length)});
    add_to("sum", load(x, place, wide), wide);
    store(y, place, "sum", wide);
  } else if (opcode == Opcode::gather) {
    const std::string j = loop("j", y.layout.shape.back());
    line("const int64_t index = {};", at(task.inputs[1], j));
    line("{} = index >= 0 && index < {} ? {} : 0;", at(y, j), length, at(x, "index"));
  } else if (opcode == Opcode::scatter) {
    // The indices are sorted. A run of equal ones is summed, or else its last value is kept.
    const bool adds = scalars_[task.inputs[3].scalar].integer() != 0;
    const DType wide = sum_type(x.dtype, adds ? length : 1);
    open(fmt::format("for (long j = 0; j < {};) ", length));
    line("const int64_t index = {};", at(task.inputs[1], "j"));
    line("if (index < 0 || index >= {}) {{ ++j; continue; }}", y.layout.shape.back());
    line("{} value = {};", type_name(wide), adds ? load(y, with(row, {"index"}), wide) : "0");
    {
      const Scope scope(*this);
      open(fmt::format("for (; j < {} && {} == index; ++j) ", length, at(task.inputs[1], "j")));
      const std::string source = load(x, with(row, {at(task.inputs[2], "j")}), wide);
      adds ? add_to("value", source, wide) : line("value = {};", source);
    }
    store(y, with(row, {"index"}), "value", wide);
  } else {
    sort(task, row);
  }
}

// Shellsort, which needs neither memory nor recursion. It sorts the positions, and breaks a tie by
// position, which makes the sort stable.
void Printer::sort(const Task& task, const Indices& row) {
  const Value& x = task.inputs[0];
  const int64_t length = x.layout.shape.back();
  const auto order = [&](const char* j) { return element(task.outputs[1], with(row, {j})); };
  const auto value = [&](const std::string& j) { return element(x, with(row, {j})); };
  const auto follows = [&](const char* a, const char* b) {
    if (task.head.opcode == Opcode::sort_descending) std::swap(a, b);
    return expressions.apply("above", compute_type(x.dtype), {value(a), value(b)});
  };
  line("for (long j = 0; j < {}; ++j) {} = j;", length, order("j"));
  line("for (long gap = {}; gap > 0; gap = gap / 9 * 4 + gap % 9 / 2) {{", length / 2);
  line("  for (long j = gap; j < {}; ++j) {{", length);
  line("    for (long k = j; k >= gap; k -= gap) {{");
  line("      const int64_t p = {}, q = {};", order("k - gap"), order("k"));
  line("      if ({} || (!{} && p < q)) break;", follows("q", "p"), follows("p", "q"));
  line("      {} = q;", order("k - gap"));
  line("      {} = p;", order("k"));
  for (const char* brace : {"    }", "  }", "}"}) line("{}", brace);
  line("for (long j = 0; j < {}; ++j) {} = {};", length, element(task.outputs[0], with(row, {"j"})),
       value(order("j")));
}

void Printer::check(const Task& task) {
  const Value& x = task.inputs[0];
  const DType compute = compute_type(x.dtype);
  line("const {} value = {};", type_name(compute), load(x, loops('i', x.layout.shape), compute));
  line("if (!(value >= {} && value <= {})) return false;", load(task.inputs[1], {}, compute),
       load(task.inputs[2], {}, compute));
}

// Opens a loop over the taps of a window, down (0) or across (1), and adds its index to `taps`.
// Returns the input pixel that output `at` meets at that tap, and skips any that is padding. In a
// transposed convolution the two swap roles, so the equation of window.hpp is solved the other way.
std::string Printer::pixel_loop(const Task& task, int direction, const std::string& at,
                                Indices& taps) {
  const bool pools = task.head.opcode == Opcode::max_pool2d;
  const auto setting = [&](int pair) {
    return scalars_[task.inputs[(pools ? 1 : 2) + 2 * pair + direction].scalar].integer();
  };
  const int64_t stride = setting(pools ? 1 : 0);
  const int64_t padding = setting(pools ? 2 : 1);
  const int64_t pixels = task.inputs[0].layout.shape.last(2)[direction];
  std::string pixel = direction == 0 ? "row" : "column";
  taps.push_back(loop(direction == 0 ? "r" : "s",
                      pools ? setting(0) : task.inputs[1].layout.shape[2 + direction]));
  const int64_t dilation = pools ? 1 : setting(2);

  const bool is_transposed = task.head.opcode == Opcode::conv2d_input;
  const int64_t sign = is_transposed ? -1 : 1;
  std::string position =
      plus(plus(times(at, is_transposed ? 1 : stride), times(taps.back(), sign * dilation)),
           std::to_string(-sign * padding));
  if (padding == 0 && !is_transposed) return position;
  const bool divides = is_transposed && stride > 1;
  if (divides) open(fmt::format("if ({} % {} == 0) ", term(position), stride));
  line("const long {} = {};", pixel,
       divides ? fmt::format("{} / {}", term(position), stride) : position);
  open(fmt::format("if ({0} >= 0 && {0} < {1}) ", pixel, pixels));
  return pixel;
}

// A direct convolution, with no im2col. Each pixel keeps the sums of a tile of its channels.
void Printer::convolution(const Task& task) {
  const Value& y = task.outputs[0];
  const Value& x = task.inputs[0];
  const Value& w = task.inputs[1];
  const bool is_transposed = task.head.opcode == Opcode::conv2d_input;
  const int64_t groups = (is_transposed ? y : x).layout.shape[1] / w.layout.shape[1];
  const int64_t inputs = x.layout.shape[1] / groups;  // channels in each group, as are the next
  const int64_t outputs = y.layout.shape[1] / groups;

  const Indices at = loops('i', {y.layout.shape[0], groups, y.layout.shape[2], y.layout.shape[3]});
  for_each_tile(outputs, 64, [&](const std::string& left, int64_t width) {
    line("{} sums[{}] = {{0}};", type_name(y.dtype), width);
    {
      const Scope scope(*this);
      open("");
      Indices taps;
      const std::string row = pixel_loop(task, 0, at[2], taps);
      const std::string column = pixel_loop(task, 1, at[3], taps);
      const std::string c = loop("c", inputs);
      const std::string j = loop("j", width);
      const std::string from = plus(times(at[1], inputs), c);
      const std::string to = plus(times(at[1], outputs), plus(left, j));
      const Indices channels = is_transposed ? Indices{from, plus(left, j)} : Indices{to, c};
      line("sums[{}] += {} * {};", j, element(x, {at[0], from, row, column}),
           element(w, with(channels, taps)));
    }
    const std::string j = loop("j", width);
    const std::string to = plus(times(at[1], outputs), plus(left, j));
    line("{} = sums[{}]{};", element(y, {at[0], to, at[2], at[3]}), j,
         task.inputs.size() > 8 ? " + " + element(task.inputs[8], {to}) : "");
  });
}

void Printer::max_pool(const Task& task) {
  const Value& y = task.outputs[0];
  const Indices at = loops('i', y.layout.shape);
  const bool has_winner = task.outputs.size() > 1;
  line("{} best = -INFINITY{};", type_name(y.dtype), has_winner ? ", winner = -1" : "");
  {
    const Scope scope(*this);
    Indices taps;
    Indices pixel = at;
    for (const int direction : {0, 1}) {
      std::string& index = pixel[at.size() - 2 + direction];
      index = pixel_loop(task, direction, index, taps);
    }
    const std::string x = element(task.inputs[0], pixel);
    if (has_winner) {
      line("if ({0} > best || {0} != {0} || winner < 0) winner = {1};", x,
           plus(times(taps[0], scalars_[task.inputs[2].scalar].integer()), taps[1]));
    }
    line("best = {};", expressions.apply("maximum", y.dtype, {"best", x}));
  }
  store(y, at, "best", y.dtype);
  if (has_winner) store(task.outputs[1], at, "winner", y.dtype);
}

}  // namespace wick::c
