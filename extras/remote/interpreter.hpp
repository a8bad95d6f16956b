// Interpreter: carries out one client's requests. It knows nothing of sockets.
//
// All that a client can name is in this object's table of ids, so clients cannot meet. Nothing
// runs until `validate` has passed it. The client is far ahead by the time a request fails, so the
// failure is noted on the storages that it spoils (core/failure.hpp), for a later read to find.
//
// Queued instructions go into an ordinary `compile` queue. The client releases an id as soon as
// its last tensor dies, so the queue sees the same temporaries as it would have seen there, and
// makes the same plan.
//
// Its queue is in the thread's modes, and so is the number of the client's thread that it is
// working for. So it needs a thread to itself.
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

  // Once `is_connected` gives false, the work that remains is dropped.
  Interpreter(Host& host, Send send, std::function<bool()> is_connected);
  ~Interpreter();

  void run(ByteSpan frame);

 private:
  class InstructionReader;

  struct Waiting {
    explicit Waiting(detail::QueuePool& plans) : queueing(plans) {}

    detail::Queueing queueing;
    Queue* queue = std::exchange(detail::modes.queue, nullptr);  // the server's thread has none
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
  std::set<std::string, std::less<>> names_;              // plans point to these
  std::map<std::string, Program, std::less<>> programs_;  // and these, found by their bytes
  std::shared_ptr<detail::QueuePool> plans_ = detail::make_queue_pool();
  std::map<int64_t, Waiting> waiting_;  // by the client's thread
  size_t queued_operands_ = 0;
  std::unordered_map<int64_t, std::shared_ptr<Storage>> storages_;
  detail::Override<bool> validate_plans_{detail::modes.validate, true};
  detail::Override<int64_t> clients_thread_{detail::modes.thread, 1};
};

}  // namespace wick::remote
