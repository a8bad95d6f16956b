// Tenant: one client's share of the server's device.
//
// Allocators recycle blocks, so a new tensor holds whatever the block's last owner left, and that
// must not be another client's data. Zeroing every allocation would double the cost of a cheap op.
// Instead each tenant has a private cache, and a block is zeroed once, as it enters that cache:
//
//   device's allocator --(counted, zeroed)--> tenant's cache <--> tensors and plan arenas
//
// A warmed-up training step then pays nothing, and a client sees only zeros and its own data.
#pragma once

#include <mutex>
#include <unordered_map>

#include "backend.hpp"
#include "caching_allocator.hpp"

namespace wick::remote {

class Tenant;

// What the tenants of one server share.
struct Host {
  Device device;
  int64_t memory_limit = 0;
  std::atomic<int64_t> memory = 0;
  std::mutex turn{};
  std::mutex tenants_mutex{};
  std::vector<Tenant*> tenants{};
};

class Tenant final : public Backend {
 public:
  Tenant(Host& host, std::function<bool()> is_connected);
  ~Tenant() override;

  std::byte* allocate(int64_t bytes) override;
  void release(std::byte* memory, int64_t bytes) noexcept override {
    cache_.release(memory, bytes);
  }
  MemoryStats memory_stats() override { return cache_.stats(); }
  void reset_peak_memory() override { cache_.reset_peak(); }
  void empty_cache() override { cache_.empty_cache(); }

  void upload(const View& to, const void* from) override { device_.upload(to, from); }
  void download(void* to, const View& from) override { device_.download(to, from); }
  void synchronize() override { device_.synchronize(); }
  bool accepts(Opcode fused) const override { return device_.accepts(fused); }
  RunFilter run_filter(int64_t rows) const override { return device_.run_filter(rows); }
  std::unique_ptr<Executable> prepare(std::span<const Instruction> instructions,
                                      std::span<Storage* const> moving,
                                      std::span<const TiledRun> runs) override {
    return device_.prepare(instructions, moving, runs);
  }

  // Throws once the client has disconnected. A plan on the CPU may run for minutes, but it calls
  // this for each instruction, so it stops early.
  PendingErrors run(const Instruction& instruction) override;
  bool is_connected() const { return is_connected_(); }

  // Work that is queued on a GPU cannot be cancelled. So tenants take turns on a GPU, and each
  // synchronizes before it ends its turn, so that none builds up a backlog. The CPU needs no turns.
  void begin_turn();
  void end_turn();

 private:
  std::byte* take_block(int64_t bytes);
  void return_block(std::byte* block);

  Host& host_;
  Backend& device_;
  std::function<bool()> is_connected_;
  std::unique_lock<std::mutex> turn_;
  std::unordered_map<std::byte*, std::shared_ptr<Storage>> blocks_;  // under the cache's lock
  CachingAllocator cache_;
};

}  // namespace wick::remote
