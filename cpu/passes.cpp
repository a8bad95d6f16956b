// Cutting a program at its reductions. passes.hpp has the idea.
#include "passes.hpp"

#include <algorithm>

namespace wick::cpu {

namespace {

// The sub-program of `whole` that computes `results` from the steps whose values are already known.
Pass make_pass(Pass::Kind kind, const Program& whole, const std::vector<bool>& is_known,
               std::vector<int> results, std::vector<int> targets) {
  const std::span<const Step> steps = whole.steps();
  std::vector<bool> is_needed(steps.size());
  for (const int result : results) is_needed[result] = true;
  for (size_t i = steps.size(); i-- > 0;) {
    for (const int arg : steps[i].arguments())
      is_needed[arg] = is_needed[arg] || (is_needed[i] && !is_known[i]);
  }

  std::vector<Step> kept;
  std::vector<int> sources;
  std::vector<int> renumbered(steps.size());
  for (const bool takes_inputs : {true, false}) {
    for (int i = 0; i < std::ssize(steps); ++i) {
      if (!is_needed[i] || is_known[i] != takes_inputs) continue;
      if (takes_inputs) sources.push_back(i);
      renumbered[i] = static_cast<int>(kept.size());
      for (int& arg : kept.emplace_back(takes_inputs ? Step() : steps[i]).args)
        arg = renumbered[arg];
    }
  }
  for (int& result : results) result = renumbered[result];
  return {kind, Program(kept, results), std::move(sources), std::move(targets)};
}

}  // namespace

unsigned small_operands(const Instruction& instruction) {
  unsigned small = 0;
  for (size_t k = 0; k < instruction.outputs.size() + instruction.inputs.size(); ++k) {
    const View* x = instruction.operand(k).view;
    if (x == nullptr || without_dims(x->shape(), instruction.program->reduced_dims()) == x->shape())
      small |= 1U << k;
  }
  return small;
}

std::vector<Pass> passes_of(const Program& program, unsigned small_operands) {
  const std::span<const Step> steps = program.steps();
  const std::span<const int> outputs = program.outputs();
  const int count = static_cast<int>(steps.size());
  std::vector<bool> is_known(count);
  std::vector<bool> is_small(count);
  std::vector<bool> feeds_large(count);
  std::vector<int> round(count);  // the longest chain of reductions that a step waits for
  for (int i = 0; i < count; ++i) {
    const std::span<const int> args = steps[i].arguments();
    is_known[i] = i < program.inputs();
    is_small[i] = is_known[i]
                      ? (small_operands >> (outputs.size() + i) & 1) != 0
                      : is_reduction(steps[i].op) ||
                            std::ranges::all_of(args, [&](int arg) { return is_small[arg]; });
    for (const int arg : args) {
      round[i] = std::max(round[i], round[arg] + (is_reduction(steps[i].op) ? 1 : 0));
      feeds_large[arg] = feeds_large[arg] || !is_small[i];
    }
  }

  std::vector<Pass> passes;
  int spare_inputs = Program::kMaxInputs - program.inputs() - program.reductions();
  for (int now = 0; now <= std::ranges::max(round); ++now) {
    std::vector<int> terms;
    std::vector<int> reductions;
    for (int i = 0; i < count; ++i) {
      if (is_reduction(steps[i].op) && round[i] == now + 1) {
        terms.push_back(steps[i].args[0]);
        reductions.push_back(i);
      }
      const bool is_computed = !is_known[i] && !steps[i].arguments().empty();
      if (round[i] == now && is_computed && is_small[i] && feeds_large[i] && spare_inputs-- > 0) {
        passes.push_back(make_pass(Pass::Kind::value, program, is_known, {i}, {i}));
        is_known[i] = true;
      }
    }
    if (!terms.empty())
      passes.push_back(make_pass(Pass::Kind::terms, program, is_known, terms, reductions));
    for (const int i : reductions) is_known[i] = true;
  }

  for (const Pass::Kind kind : {Pass::Kind::outputs, Pass::Kind::small_outputs}) {
    std::vector<int> results;
    std::vector<int> targets;
    for (int k = 0; k < std::ssize(outputs); ++k) {
      if ((small_operands >> k & 1) != (kind == Pass::Kind::small_outputs ? 1 : 0)) continue;
      results.push_back(outputs[k]);
      targets.push_back(k);
    }
    if (!results.empty()) passes.push_back(make_pass(kind, program, is_known, results, targets));
  }
  return passes;
}

}  // namespace wick::cpu
