// The parts of the encoding that are not templates. encoding.hpp has the idea.
#include "encoding.hpp"

#include "check.hpp"

namespace wick::encoding {

Bound::Bound(const Task& task, const std::function<View(const Value&)>& view_for,
             std::span<const Scalar> scalars)
    : instruction_(task.head) {
  const size_t count = task.outputs.size() + task.inputs.size();
  views_.reserve(count);  // a reallocation would leave the arguments' pointers dangling
  arguments_.reserve(count);
  for (const auto* values : {&task.outputs, &task.inputs}) {
    for (const Value& value : *values) {
      arguments_.push_back(value.is_view() ? Argument(views_.emplace_back(view_for(value)))
                                           : Argument(scalars[value.scalar]));
    }
  }
  instruction_.outputs = std::span(arguments_).first(task.outputs.size());
  instruction_.inputs = std::span(arguments_).last(task.inputs.size());
}

int64_t within(int64_t value, int64_t count, const char* what) {
  if (value < 0 || value >= count) {
    fail<ValueError>("a message gives {} as the {}, which must be from 0 to {}.", value, what,
                     count - 1);
  }
  return value;
}

}  // namespace wick::encoding
