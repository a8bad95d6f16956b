// Interpreter: executes one client's requests. It knows nothing of sockets.
//
// A client can name only the storages in this object's table of ids, so clients are isolated from
// each other. No instruction runs until `validate` has accepted it. The client is far ahead by the
// time a request fails, so the failure is recorded on the storages that the request should have
// written (core/failure.hpp), and a later read of them reports it.
//
// Queued instructions go into an ordinary `compile` queue. The client releases an id as soon as its
// last tensor dies, so the queue sees the same temporaries as it would in the client's process, and
// makes the same plan.
//
// An interpreter uses the thread-local modes for the current queue, and for the number of the
// client thread that it is serving. So each interpreter needs a separate thread.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <wick/compile.hpp>

#include "tenant.hpp"
#include "wire.hpp"

namespace wick::remote {

class Interpreter {
 public:
  using Send = std::function<void(ByteSpan message, ByteSpan data)>;

  // Once `is_connected` returns false, the remaining work is dropped.
  Interpreter(Host& host, Send send, std::function<bool()> is_connected);
  ~Interpreter();

  void run(ByteSpan frame);

 private:
  class InstructionReader;

  struct ThreadQueue {
    explicit ThreadQueue(detail::QueuePool& plans) : queueing(plans) {}

    detail::Queueing queueing;
    Queue* queue = std::exchange(detail::modes.queue, nullptr);  // leave no queue active
    size_t operands = 0;
  };

  void serve(Reader message);
  void serve_query(Request request, Reader& message);
  void create(Reader& message);
  void write(Reader& message);
  void read(Reader& message);
  void execute(Reader& message, bool queued);
  void enqueue(const Instruction& instruction);
  void launch(int64_t thread);
  void launch_all();
  void list_skipped();
  void answer(ByteSpan data = {});

  bool accepts(Opcode opcode) const;
  const std::shared_ptr<Storage>& find(int64_t id) const;
  View byte_range(int64_t id, int64_t offset, int64_t count) const;
  void require_within_limit(const Storage& storage) const;
  void require_affordable(const Instruction& instruction) const;
  const char* keep_name(std::string_view name);
  const Program* keep_program(ByteSpan bytes);

  Host& host_;
  Send send_;
  Writer reply_;
  Tenant tenant_;
  std::set<std::string, std::less<>> names_;              // op names, which plans point to
  std::map<std::string, Program, std::less<>> programs_;  // likewise, keyed by their bytes
  std::shared_ptr<detail::QueuePool> plans_ = detail::make_queue_pool();
  std::map<int64_t, ThreadQueue> queues_;  // by the client's thread
  size_t queued_operands_ = 0;
  std::unordered_map<int64_t, std::shared_ptr<Storage>> storages_;
  detail::Override<bool> validate_plans_{detail::modes.validate, true};
  detail::Override<int64_t> clients_thread_{detail::modes.thread, 1};
};

}  // namespace wick::remote
