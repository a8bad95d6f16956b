// Compiles a program's steps to accumulator operations. bytecode.hpp has the idea.
#include "bytecode.hpp"

#include <algorithm>

#include "program.hpp"

namespace wick {

Bytecode::Bytecode(const Program& program) : read_later(program.outputs().size()) {
  const std::span<const Step> steps = program.steps();
  const std::span<const int> outputs = program.outputs();

  std::vector<std::uint8_t> slot_of(steps.size());
  std::vector<int> reads(steps.size());
  std::vector<int> computed;  // the steps that are neither inputs nor constants
  std::uint8_t next_slot = outputs.size();
  for (int i = 0; i < std::ssize(steps); ++i) {
    if (steps[i].op == ScalarOp::constant) constants.push_back(steps[i].constant);
    if (steps[i].arguments().empty()) {
      slot_of[i] = next_slot++;
    } else {
      computed.push_back(i);
    }
    for (const int arg : steps[i].arguments()) ++reads[arg];
  }

  std::vector<size_t> written;  // the outputs stored so far
  const auto read = [&](int step) {
    for (const size_t k : written) read_later[k] |= step < program.inputs() ? 1U << step : 0;
    return slot_of[step];
  };
  const auto store_outputs = [&](int step) {
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (outputs[k] != step) continue;
      operations.push_back({kStore, {static_cast<std::uint8_t>(k)}});
      written.push_back(k);
      slot_of[step] = k;  // later steps read the value from the output's slot
    }
  };

  for (size_t n = 0; n < computed.size(); ++n) {
    const int i = computed[n];
    const std::span<const int> args = steps[i].arguments();
    const auto latest = std::ranges::find(args, n > 0 ? computed[n - 1] : -1);
    if (latest == args.end()) operations.push_back({kLoad, {read(args[0])}});
    Operation& operation = operations.emplace_back();
    operation.code = 3 * static_cast<int>(steps[i].op) + (latest - args.begin()) % args.size();
    std::ranges::transform(args, operation.slots.begin(), read);
    work += steps[i].op >= ScalarOp::sqrt ? 4 : 1;  // the table lists the costly ops last

    if (std::ranges::count(outputs, i) > 0) {
      store_outputs(i);
    } else if (reads[i] > 1 || std::ranges::count(steps[computed[n + 1]].arguments(), i) == 0) {
      slot_of[i] = next_slot + spills++;
      operations.push_back({kStore, {slot_of[i]}});
    }
  }
  for (const int output : outputs) {
    if (!steps[output].arguments().empty()) continue;
    operations.push_back({kLoad, {read(output)}});  // this output is just an input or a constant
    store_outputs(output);
  }
  operations.back().code = kFinish;  // every program ends with a store
  work = std::max(work, 1);
}

}  // namespace wick
