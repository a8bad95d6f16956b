// The way in to the kernels: which one each opcode gets, and the table of cpu/level.hpp.
#include "bands.hpp"
#include "kernels.hpp"
#include "workspace.hpp"

namespace wick::cpu {

void run_kernel(const Instruction& instruction) {
  // Storages get their memory here, before several threads could each try to give them some.
  for (const auto arguments : {instruction.inputs, instruction.outputs}) {
    for (const Argument& argument : arguments) {
      if (argument.view != nullptr) argument.view->storage->memory();
    }
  }
  switch (instruction.opcode) {
    case Opcode::elementwise:
      return run_elementwise(instruction);
    case Opcode::foreach:
      return run_foreach(instruction);
    case Opcode::sum:
    case Opcode::mean:
    case Opcode::prod:
    case Opcode::max:
    case Opcode::min:
      return run_reduction(instruction);
    case Opcode::argmax:
    case Opcode::argmin:
      return run_arg_extreme(instruction);
    case Opcode::sort_ascending:
    case Opcode::sort_descending:
      return run_sort(instruction);
    case Opcode::cumsum:
      return run_cumsum(instruction);
    case Opcode::gather:
      return run_gather(instruction);
    case Opcode::scatter:
    case Opcode::scatter_add:
      return run_scatter(instruction);
    case Opcode::matmul:
      return run_matmul(instruction);
    case Opcode::iota:
    case Opcode::uniform:
    case Opcode::normal:
    case Opcode::integers:
      return run_generator(instruction);
    case Opcode::check_index:
    case Opcode::check_label:
    case Opcode::check_value:
    case Opcode::check_divisor:
      return run_check(instruction);
    default:
      return fused_kernel(instruction.opcode)(instruction);
  }
}

void report(const Fault& fault) {
  Workspace* workspace = Workspace::current();
  if (workspace == nullptr) throw_fault(fault);
  workspace->has_fault = true;
}

namespace {

Prepared prepare_kernel(const Instruction& instruction) {
  const OpcodeInfo::Check kind = info(instruction.opcode).check;
  Prepared prepared;
  if (kind == OpcodeInfo::Check::elementwise) prepared = prepare_elementwise(instruction);
  if (kind == OpcodeInfo::Check::reduction) prepared = prepare_reduction(instruction);
  if (kind == OpcodeInfo::Check::matmul) prepared = prepare_matmul(instruction);
  return prepared ? prepared : [&] { run_kernel(instruction); };
}

bool accepts(Opcode fused) { return fused_kernel(fused) != nullptr; }

Prepared prepare_bands(std::span<const Instruction> instructions, const RowRun& run) {
  return [bands = std::make_shared<Bands>(instructions, run)] { bands->run(); };
}

}  // namespace

// The build gives each level's table a name of its own.
extern "C" constinit const Level WICK_LEVEL = {missing_extension, accepts,       run_kernel,
                                               prepare_kernel,    Bands::filter, prepare_bands,
                                               prepare_short};

}  // namespace wick::cpu
