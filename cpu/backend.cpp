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

// A plan on the CPU: its instructions in turn, except that each RowRun goes in bands.
class Launcher final : public Executable {
 public:
  Launcher(std::span<const Instruction> instructions, std::span<const RowRun> runs)
      : instructions_(instructions), runs_(runs) {
    bands_.reserve(runs.size());
    for (const RowRun& run : runs) {
      bands_.emplace_back(instructions.subspan(run.first, run.end() - run.first), run);
    }
  }

  Doubt launch() override {
    size_t next_run = 0;
    for (size_t i = 0; i < instructions_.size();) {
      const Instruction& instruction = instructions_[i];
      if (next_run < runs_.size() && runs_[next_run].first == i) {
        attempt(i, instruction, [&] { bands_[next_run].run(); });
        i = runs_[next_run++].end();
      } else {
        // By way of the storage's backend, which on a server is one client's, and may refuse.
        attempt(i++, instruction,
                [&] { instruction.output().storage->backend().run(instruction); });
      }
    }
    return {};
  }

 private:
  std::span<const Instruction> instructions_;
  std::span<const RowRun> runs_;
  std::vector<cpu::Bands> bands_;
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

  bool takes_row_runs() const override { return true; }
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
