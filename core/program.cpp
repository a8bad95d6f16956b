// From formulas to steps, and the small compiler passes that every program goes through.
#include "program.hpp"

#include <algorithm>
#include <atomic>
#include <bit>

#include "check.hpp"

namespace wick {

namespace {

// Reusing an equal step is common-subexpression elimination, done as the steps are made.
int find_or_append(std::vector<Step>& steps, const Step& step) {
  const auto found = std::find_if(steps.begin(), steps.end(), [&](const Step& other) {
    return other.op == step.op && other.args == step.args && other.dims == step.dims &&
           std::bit_cast<uint64_t>(other.constant) == std::bit_cast<uint64_t>(step.constant);
  });
  if (found != steps.end()) return static_cast<int>(found - steps.begin());
  steps.push_back(step);
  return static_cast<int>(steps.size()) - 1;
}

std::atomic<uint64_t> next_program_id = 1;

}  // namespace

int Expr::index_in(std::vector<Step>& steps) const {
  if (steps_ != nullptr) return index_;
  return find_or_append(steps, {.op = ScalarOp::constant, .constant = constant_});
}

Expr Expr::apply(ScalarOp op, std::span<const Expr> args, DimSet dims) {
  const auto variable =
      std::find_if(args.begin(), args.end(), [](const Expr& x) { return x.steps_ != nullptr; });
  if (variable == args.end()) fail<ValueError>("a program applies {} to constants.", info(op).name);
  std::vector<Step>& steps = *variable->steps_;
  Step step{.op = op, .dims = dims};
  for (size_t i = 0; i < args.size(); ++i) step.args[i] = args[i].index_in(steps);
  return {steps, find_or_append(steps, step)};
}

Program::Program(std::vector<Step> steps, std::vector<int> outputs)
    : steps_(std::move(steps)), outputs_(std::move(outputs)), id_(next_program_id++) {
  const int count = static_cast<int>(steps_.size());
  while (inputs_ < count && steps_[inputs_].op == ScalarOp::input) ++inputs_;
  if (count > kMaxSteps || inputs_ > kMaxInputs || outputs_.empty() ||
      outputs_.size() > kMaxOutputs) {
    fail<ValueError>("a program has at most {} steps and {} inputs, and 1 to {} outputs.",
                     kMaxSteps, kMaxInputs, kMaxOutputs);
  }
  const auto all_before = [](std::span<const int> indices, int limit) {
    return std::all_of(indices.begin(), indices.end(), [=](int i) { return i >= 0 && i < limit; });
  };
  for (int i = inputs_; i < count; ++i) {
    const Step& step = steps_[i];
    const bool known =
        step.op != ScalarOp::input && static_cast<size_t>(step.op) < kScalarOps.size();
    if (!known || !all_before(step.arguments(), i)) {
      fail<ValueError>("step {} of a program is malformed.", i);
    }
  }
  if (!all_before(outputs_, count)) fail<ValueError>("an output of a program is no step.");

  drop_unused_steps();
  bytecode_ = Bytecode(*this);
  for (const Step& step : steps_) {
    domain_ &= info(step.op).domain;
    if (!is_reduction(step.op)) continue;
    if (step.dims == 0 || (reduced_dims_ != 0 && step.dims != reduced_dims_)) {
      fail<ValueError>("the reductions of a program must all be over the same dimensions.");
    }
    reduced_dims_ = step.dims;
    ++reductions_;
  }
}

// Dead-code elimination. Steps use only earlier steps, so one reverse sweep finds all used ones.
void Program::drop_unused_steps() {
  std::vector<bool> used(steps_.size());
  for (const int output : outputs_) used[output] = true;
  for (size_t i = steps_.size(); i-- > 0;) {
    for (const int arg : steps_[i].arguments()) used[arg] = used[arg] || used[i];
  }

  std::vector<Step> kept;
  std::vector<int> renumbered(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    Step step = steps_[i];
    if (!used[i] && step.op != ScalarOp::input) continue;
    for (int k = 0; k < 3; ++k) {
      step.args[k] = k < info(step.op).arity ? renumbered[step.args[k]] : 0;
    }
    renumbered[i] = static_cast<int>(kept.size());
    kept.push_back(step);
  }
  for (int& output : outputs_) output = renumbered[output];
  steps_ = std::move(kept);
}

Program Program::from_results(std::vector<Step>& steps, std::span<const Expr> results) {
  std::vector<int> outputs;
  for (const Expr& result : results) outputs.push_back(result.index_in(steps));
  return {steps, std::move(outputs)};
}

const Program& Program::identity() {
  return cached<1>([](Expr x) { return x; });
}

std::vector<Expr> Program::operator()(std::span<const Expr> inputs) const {
  std::vector<Expr> values(inputs.begin(), inputs.end());
  for (const Step& step : steps().subspan(inputs_)) {
    std::vector<Expr> args;
    for (const int arg : step.arguments()) args.push_back(values[arg]);
    values.push_back(args.empty() ? Expr(step.constant) : Expr::apply(step.op, args, step.dims));
  }
  std::vector<Expr> results;
  results.reserve(outputs_.size());
  for (const int output : outputs_) results.push_back(values[output]);
  return results;
}

// A value that is used once is printed inline. The others are printed as named temporaries.
std::string to_string(const Program& program) {
  const std::span<const Step> steps = program.steps();
  std::vector<int> reads(steps.size());
  for (const int output : program.outputs()) ++reads[output];
  for (const Step& step : steps) {
    for (const int arg : step.arguments()) ++reads[arg];
  }

  std::vector<std::string> texts;
  const auto list = [&](std::span<const int> indices) {
    std::string text;
    for (const int i : indices) text += (text.empty() ? "" : ", ") + texts[i];
    return text;
  };
  std::string definitions;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].op == ScalarOp::input) {
      texts.emplace_back(1, static_cast<char>('a' + i));
    } else if (steps[i].op == ScalarOp::constant) {
      texts.push_back(fmt::format("{:g}", steps[i].constant));
    } else {
      texts.push_back(fmt::format("{}({})", info(steps[i].op).name, list(steps[i].arguments())));
      if (reads[i] > 1) {
        definitions += fmt::format("t{} = {}; ", i, texts[i]);
        texts[i] = fmt::format("t{}", i);
      }
    }
  }
  return definitions + list(program.outputs());
}

}  // namespace wick
