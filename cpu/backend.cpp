// The CPU backend. It runs each instruction to its end before it returns.
#include "backend.hpp"

#include <cstdlib>
#include <cstring>

#include "bands.hpp"
#include "kernels.hpp"
#include "memory.hpp"
#include "processor.hpp"

namespace wick {

void cpu::run_kernel(const Instruction& instruction) {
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
    case Opcode::check_probability:
    case Opcode::check_divisor:
      return run_check(instruction);
    default:
      return fused_kernel(instruction.opcode)(instruction);
  }
}

namespace {

cpu::Prepared prepare_kernel(const Instruction& instruction) {
  // On a server the storage's backend is one client's, which must get its chance to refuse.
  Backend& backend = instruction.output().storage->backend();
  cpu::Prepared prepared;
  if (&backend == &cpu_backend()) {
    const OpcodeInfo::Check kind = info(instruction.opcode).check;
    if (kind == OpcodeInfo::Check::elementwise) prepared = cpu::prepare_elementwise(instruction);
    if (kind == OpcodeInfo::Check::reduction) prepared = cpu::prepare_reduction(instruction);
    if (kind == OpcodeInfo::Check::matmul) prepared = cpu::prepare_matmul(instruction);
  }
  return prepared ? prepared : [&] { backend.run(instruction); };
}

// A plan on the CPU: its instructions in turn, except that each RowRun goes in bands.
class Launcher final : public Executable {
 public:
  Launcher(std::span<const Instruction> instructions, std::span<const RowRun> runs)
      : instructions_(instructions) {
    for (size_t i = 0; i < instructions.size();) {
      if (runs.empty() || runs.front().first != i) {
        steps_.emplace_back(i, prepare_kernel(instructions[i]));
        ++i;
        continue;
      }
      const RowRun& run = runs.front();
      const auto bands = std::make_shared<cpu::Bands>(instructions.subspan(i, run.end() - i), run);
      steps_.emplace_back(i, [bands] { bands->run(); });
      i = run.end();
      runs = runs.subspan(1);
    }
  }

  Doubt launch() override {
    for (const auto& [position, step] : steps_) attempt(position, instructions_[position], step);
    return {};
  }

 private:
  std::span<const Instruction> instructions_;
  std::vector<std::pair<size_t, cpu::Prepared>> steps_;  // each with its first instruction
};

class CpuBackend final : public Backend {
 public:
  CpuBackend() {
    cpu::require_suitable_processor();
    std::atexit([] {
      for (const Failure& unread : cpu_backend().failures()->take_unreported()) {
        unread.print_as_unread();
      }
    });
  }

  std::byte* allocate(int64_t bytes) override { return cpu::allocate(bytes); }
  void release(std::byte* memory, int64_t bytes) noexcept override { cpu::release(memory, bytes); }
  MemoryStats memory_stats() override { return cpu::memory_stats(); }
  void reset_peak_memory() override { cpu::reset_peak_memory(); }
  void empty_cache() override { cpu::empty_cache(); }

  void upload(const View& to, const void* from) override {
    std::memcpy(to.data(), from, to.layout.numel() * size_of(to.dtype));
  }
  void download(void* to, const View& from) override {
    std::memcpy(to, from.data(), from.layout.numel() * size_of(from.dtype));
  }
  void synchronize() override {}

  bool accepts(Opcode fused) const override { return cpu::fused_kernel(fused) != nullptr; }

  Doubt run(const Instruction& instruction) override {
    cpu::run_kernel(instruction);
    return {};
  }

  RunFilter run_filter(int64_t rows) const override { return cpu::Bands::filter(rows); }
  std::unique_ptr<Executable> prepare(std::span<const Instruction> instructions,
                                      std::span<Storage* const> /*moving*/,
                                      std::span<const RowRun> runs) override {
    return std::make_unique<Launcher>(instructions, runs);
  }
};

}  // namespace

Backend& cpu_backend() {
  static Backend& backend = *new CpuBackend();
  return backend;
}

}  // namespace wick
