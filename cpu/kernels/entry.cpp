// The entry to the kernels: dispatch by opcode, and this ISA target's table (cpu/isa_target.hpp).
#include "kernels.hpp"

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace wick::cpu {

void run_kernel(Context& context, const Instruction& instruction) {
  // Storages are allocated lazily. Allocate them here, before several threads could race to do so.
  for (const auto arguments : {instruction.inputs, instruction.outputs}) {
    for (const Argument& argument : arguments) {
      if (argument.view != nullptr) argument.view->storage->memory();
    }
  }
  switch (instruction.opcode) {
    case Opcode::elementwise:
      return run_elementwise(context, instruction);
    case Opcode::foreach:
      return run_foreach(context, instruction);
    case Opcode::sum:
    case Opcode::mean:
    case Opcode::prod:
    case Opcode::max:
    case Opcode::min:
      return run_reduction(context, instruction);
    case Opcode::argmax:
    case Opcode::argmin:
      return run_arg_extreme(context, instruction);
    case Opcode::sort_ascending:
    case Opcode::sort_descending:
      return run_sort(context, instruction);
    case Opcode::cumsum:
      return run_cumsum(context, instruction);
    case Opcode::gather:
      return run_gather(context, instruction);
    case Opcode::scatter:
      return run_scatter(context, instruction);
    case Opcode::matmul:
      return run_matmul(context, instruction);
    case Opcode::iota:
    case Opcode::uniform:
    case Opcode::normal:
    case Opcode::integers:
      return run_generator(context, instruction);
    case Opcode::check_index:
    case Opcode::check_label:
    case Opcode::check_value:
    case Opcode::check_divisor:
      return run_check(context, instruction);
    default:
      return fused_kernel(instruction.opcode)(context, instruction);
  }
}

Prepared prepare_kernel(const Instruction& instruction, bool is_frozen) {
  const OpcodeInfo::Check kind = info(instruction.opcode).check;
  Prepared prepared;
  if (kind == OpcodeInfo::Check::elementwise)
    prepared = prepare_elementwise(instruction, is_frozen);
  if (kind == OpcodeInfo::Check::reduction) prepared = prepare_reduction(instruction);
  if (kind == OpcodeInfo::Check::matmul) prepared = prepare_matmul(instruction, is_frozen);
  if (kind == OpcodeInfo::Check::foreach) prepared = prepare_foreach(instruction);
  if (instruction.opcode == Opcode::gather) prepared = prepare_gather(instruction);
  return prepared ? prepared : [&](Context& context) { run_kernel(context, instruction); };
}

namespace {

bool has_pair_dot() {
#ifdef __AVX512F__
  return __builtin_cpu_supports("avx512bf16");
#elif defined(__aarch64__) && defined(__linux__)
  return (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0;
#else
  return false;
#endif
}

bool accepts(Opcode fused) { return fused_kernel(fused) != nullptr; }

}  // namespace

// The build defines WICK_ISA_TARGET as a different symbol for each ISA target.
extern "C" constinit const IsaTarget WICK_ISA_TARGET = {
    missing_extension, has_pair_dot,     accepts,      run_kernel,
    prepare_kernel,    filter_for_tiles, prepare_tiles};

}  // namespace wick::cpu
