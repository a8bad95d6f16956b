// The pieces that a graph (graph.cpp) is made of, and the calls that each lowers to.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <variant>

#include "dependencies.hpp"
#include "lower/fused_mlp.hpp"
#include "runtime/gpu.hpp"

namespace wick::cuda {

// What is lowered as one: an instruction, or a whole TiledRun.
class Unit {
 public:
  // Takes the first of `instructions`, or as many as `run` has if it is not null.
  Unit(std::span<const Instruction> instructions, const TiledRun* run);

  std::span<const Instruction> instructions() const { return instructions_; }
  std::span<Storage* const> local() const { return local_; }  // these have no memory
  void lower(Target& target) const;

 private:
  std::span<const Instruction> instructions_;
  std::span<Storage* const> local_;
  std::optional<FusedMlpKernel> fused_mlp_;
};

class Lowered;
using ScratchPool = std::vector<std::shared_ptr<Storage>>;

// What the units of one graph have in common.
struct Shared {
  struct Location {
    const std::byte* address = nullptr;
    bool has_moved = false;
  };
  std::unordered_map<const Storage*, Location> moving;

  // A batch is read by one matmul in the forward pass and by another in the backward pass. One copy
  // at a fixed address serves both.
  struct Copy {
    View view;
    const Lowered* maker;
  };
  std::map<std::tuple<const Storage*, int64_t, int64_t>, Copy> copies;  // by offset and length

  // A convolution's scratch memory is large, and a network has dozens of convolutions. So they
  // share this pool, and run one at a time.
  ScratchPool large_scratch;

  std::vector<const Storage*> written;  // by any unit; a copy of these could go stale
};

using Call = std::variant<KernelCall, GemmCall>;

// The calls of one unit. It owns their scratch memory, so the addresses in the graph stay valid.
class Lowered final : public Target {
 public:
  Lowered(const Unit& unit, Gpu& gpu, Shared& shared);

  // Lowers the unit if its operands have changed, and says whether they have.
  bool refresh();
  std::vector<Access> accesses() const;

  void launch(const KernelCall& call) override { calls.emplace_back(call); }
  bool launch(const GemmCall& call) override;
  std::shared_ptr<Storage> scratch(int64_t bytes) override;
  bool has_algorithm(const Gemm& gemm) override { return gpu_.has_algorithm(gemm); }
  bool moves(const Storage& storage) const override;
  View fixed_copy(const View& x) override;
  FaultRecord* fault_record() override { return gpu_.fault_record(); }

  std::vector<Call> calls;
  std::vector<Call> previous_calls;
  std::vector<CUgraphNode> nodes;  // one for each call

 private:
  bool operands_changed();

  const Unit& unit_;
  Gpu& gpu_;
  Shared& shared_;
  std::vector<int64_t> operands_;
  std::vector<int64_t> previous_operands_;
  ScratchPool scratch_;
  bool is_serialized_ = false;
};

}  // namespace wick::cuda
