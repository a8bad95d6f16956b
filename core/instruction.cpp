// Helpers for Instruction, and the text of instructions and faults.
#include "instruction.hpp"

#include <algorithm>

#include "check.hpp"

namespace wick {

size_t Instruction::views_per_group() const {
  const auto views = std::count_if(inputs.begin(), inputs.end(),
                                   [](const Argument& input) { return input.view != nullptr; });
  return static_cast<size_t>(views) / groups();
}

bool Instruction::is_number_in_each_group(size_t view) const {
  if (!input(view).shape().empty()) return false;
  const size_t views = views_per_group();
  for (size_t g = 1; g < groups(); ++g) {
    if (!input(g * views + view).shape().empty()) return false;
  }
  return true;
}

Dims Instruction::broadcast_shape() const {
  Dims shape;
  for (const auto operands : {outputs, inputs}) {
    for (const Argument& x : operands) {
      if (x.view != nullptr) shape = broadcast_shapes(shape, x.view->shape());
    }
  }
  return shape;
}

Dims without_dims(Dims shape, DimSet dims) {
  for (int64_t back = 0; back < shape.size(); ++back) {
    if ((dims >> back & 1) != 0) shape[shape.size() - 1 - back] = 1;
  }
  return shape;
}

std::string to_string(const Instruction& instruction, std::vector<const Storage*>& names) {
  const auto describe = [&](const Argument& argument) {
    if (argument.view == nullptr) return to_string(*argument.scalar);
    const View& view = *argument.view;
    auto name = std::find(names.begin(), names.end(), view.storage.get());
    if (name == names.end()) name = names.insert(name, view.storage.get());
    return fmt::format("s{} {}{}", name - names.begin(), view.dtype, view.shape());
  };
  const auto list = [&](std::span<const Argument> arguments) {
    std::string text;
    for (const Argument& argument : arguments) {
      text += (text.empty() ? " " : ", ") + describe(argument);
    }
    return text;
  };
  const std::string inputs = list(instruction.inputs);
  std::string text =
      fmt::format("{}{} <-{}", info(instruction.opcode).name, list(instruction.outputs), inputs);
  if (instruction.program != nullptr) {
    text += fmt::format(" {{{}}}", to_string(*instruction.program));
  }
  return text;
}

void throw_fault(const Fault& fault) {
  switch (fault.opcode) {
    case Opcode::check_index:
      fail<IndexError>("index {} is out of range for a dimension of size {}.", fault.value,
                       fault.high.real() + 1);
    case Opcode::check_value:
      if (!fault.value.is_integral() && fault.high.real() == 1) {
        fail<ValueError>("{} is not a probability: it must be from 0 to 1.", fault.value);
      }
      fail<ValueError>("{} is out of range: it must be from {} to {}.", fault.value, fault.low,
                       fault.high);
    case Opcode::check_divisor:
      fail<ValueError>("an integer was divided by zero.");
    default:
      fail<IndexError>("label {} is out of range for {} classes.", fault.value,
                       fault.high.real() + 1);
  }
}

}  // namespace wick
