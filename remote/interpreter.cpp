// One request at a time: decode it, check it, do it. interpreter.hpp has the idea.
#include "interpreter.hpp"

#include "check.hpp"

namespace wick::remote {

namespace {

constexpr size_t kMostStorages = 1 << 20;
constexpr size_t kMostKept = 4096;  // programs, and names of ops
constexpr size_t kLongestName = 256;
constexpr size_t kLongestProgram = 1024;  // in bytes
constexpr size_t kMostQueuedOperands = 1 << 16;

template <class Work>
void deferring_errors(const Work& work) {
  try {
    work();
  } catch (const std::exception&) {
    defer_error(std::current_exception());
  }
}

Reply reply_for(const std::exception& error) {
  if (dynamic_cast<const IndexError*>(&error) != nullptr) return Reply::index_error;
  if (dynamic_cast<const ValueError*>(&error) != nullptr) return Reply::value_error;
  if (dynamic_cast<const OutOfMemoryError*>(&error) != nullptr) return Reply::out_of_memory;
  return Reply::device_error;
}

}  // namespace

Interpreter::Interpreter(Host& host, Send send)
    : host_(host), send_(std::move(send)), tenant_(host) {
  ignore_errors_of_ended_threads();  // they are the business of the program that runs the server
}

// With the storages gone first, whatever is still queued is dead work, and is dropped.
Interpreter::~Interpreter() {
  storages_.clear();
  tenant_.begin_turn();
  queueing_.reset();
  tenant_.end_turn();
  try {
    prepare_to_read();
  } catch (const std::exception&) {
    // Nobody is left to hear of it.
  }
}

void Interpreter::run(ByteSpan frame) {
  deferring_errors([&] {
    for (Reader messages(frame); !messages.empty();) {
      const Reader message = messages.message();
      tenant_.begin_turn();
      deferring_errors([&] { serve(message); });
    }
  });
  tenant_.end_turn();
}

void Interpreter::serve(Reader message) {
  switch (const Request request = message.choice(Request::stats, "kind of request")) {
    case Request::create:
      return create(message);
    case Request::release: {
      const int64_t id = message.integer();
      const auto entry = storages_.extract(id);
      if (entry.empty()) fail<ValueError>("there is no storage {} to release.", id);
      return ledger_.forget(*entry.mapped());
    }
    case Request::write:
      return write(message);
    case Request::run:
    case Request::queue:
      return execute(message, request == Request::queue);
    case Request::launch:
      return launch();
    case Request::reset_peak_memory:
      return tenant_.reset_peak_memory();
    case Request::empty_cache:
      tenant_.empty_cache();
      return empty_cache(host_.device);
    default:
      return serve_query(request, message);
  }
}

// The client is waiting, so it gets an answer whatever happens.
void Interpreter::serve_query(Request request, Reader& message) try {
  reply_.start(Reply::ok);
  if (request == Request::ping) return answer();
  launch();
  if (request == Request::stats) {
    const MemoryStats memory = tenant_.memory_stats();
    const CompileStats plans = detail::stats_of(*plans_);
    for (const int64_t figure :
         {memory.live_bytes, memory.peak_bytes, memory.cached_bytes, memory.system_allocations,
          plans.launches, plans.plans_made, plans.plans_kept, plans.queued, plans.launched}) {
      reply_.integer(figure);
    }
    return answer();
  }
  synchronize(host_.device);
  request == Request::read ? read(message) : answer();
} catch (const std::exception& error) {
  ledger_.client_was_told();
  reply_.start(reply_for(error)).text(error.what());
  answer();
}

void Interpreter::answer(ByteSpan data) {
  tenant_.end_turn();  // sending may wait for a slow client
  send_(reply_.finish(data.size()), data);
}

void Interpreter::create(Reader& message) {
  const int64_t id = message.integer();
  const int64_t bytes = message.integer(0, 16 * kMaxElements, "size of a storage");
  if (storages_.size() >= kMostStorages) {
    fail<OutOfMemoryError>("a client may hold at most {} storages.", kMostStorages);
  }
  if (!storages_.emplace(id, std::make_shared<Storage>(host_.device, bytes, tenant_)).second) {
    fail<ValueError>("there is a storage {} already.", id);
  }
}

const std::shared_ptr<Storage>& Interpreter::find(int64_t id) const {
  const auto found = storages_.find(id);
  if (found == storages_.end()) fail<ValueError>("there is no storage {}.", id);
  return found->second;
}

void Interpreter::require_within_limit(const Storage& storage) const {
  if (storage.bytes() <= host_.memory_limit) return;
  fail<OutOfMemoryError>("a tensor of {} bytes is past the server's memory limit of {} MiB.",
                         storage.bytes(), host_.memory_limit >> 20);
}

View Interpreter::byte_range(int64_t id, int64_t offset, int64_t count) const {
  const std::shared_ptr<Storage>& storage = find(id);
  require_within_limit(*storage);
  if (offset < 0 || count < 1 || count > storage->bytes() - offset) {
    fail<ValueError>("{} bytes at {} are not within a storage of {}.", count, offset,
                     storage->bytes());
  }
  return {storage, DType::uint8, {count, 1, offset}};
}

void Interpreter::write(Reader& message) {
  const detail::Override<const char*> origin(detail::modes.op, "upload");
  const int64_t id = message.integer();
  const int64_t offset = message.integer();
  const ByteSpan data = message.rest();
  const View to = byte_range(id, offset, std::ssize(data));
  if (queueing_ && detail::modes.queue->holds(*to.storage)) launch();
  ledger_.announce(to);
  try {
    tenant_.upload(to, data.data());
  } catch (const OutOfMemoryError&) {
    ledger_.leave_out(*to.storage);
    throw;
  }
  ledger_.accept(to, /*is_queued=*/false);
}

void Interpreter::read(Reader& message) {
  const int64_t id = message.integer();
  const int64_t offset = message.integer();
  const View from = byte_range(id, offset, message.integer());
  ledger_.require_usable(*from.storage);
  const int64_t count = from.layout.numel();
  Bytes chunk;
  for (int64_t done = 0; done < count; done += kChunk) {
    chunk.resize(std::min(kChunk, count - done));
    tenant_.begin_turn();
    tenant_.download(chunk.data(), from.with(from.layout.sliced(0, done, std::ssize(chunk))));
    answer(chunk);
  }
}

void Interpreter::execute(Reader& message, bool queued) {
  if (!queued || queued_operands_ > kMostQueuedOperands) launch();
  const detail::Override<const char*> origin(detail::modes.op, keep_name(message.text()));
  DecodedInstruction decoded(message, [this](int64_t id) { return find(id); });
  Instruction& instruction = decoded.instruction;
  instruction.origin = detail::modes.op;
  instruction.program = keep_program(message.rest());
  validate(instruction);
  for (const Argument& output : instruction.outputs) ledger_.announce(*output.view);
  try {
    require_inputs_usable(instruction);
    require_affordable(instruction);
    queued ? enqueue(instruction) : tenant_.run(instruction);
  } catch (const OutOfMemoryError&) {
    for (const Argument& output : instruction.outputs) ledger_.leave_out(*output.view->storage);
    throw;
  } catch (const Error&) {
    defer_error(std::current_exception());  // a bad value, which leaves the results written
  }
  for (const Argument& output : instruction.outputs) ledger_.accept(*output.view, queued);
}

void Interpreter::enqueue(const Instruction& instruction) try {
  if (!queueing_) queueing_.emplace(*plans_);
  detail::modes.queue->push(instruction);
  queued_operands_ += instruction.inputs.size() + instruction.outputs.size();
} catch (const OutOfMemoryError&) {
  ledger_.end_plan(/*has_failed=*/true);  // the queue was full, and launched itself
  throw;
}

void Interpreter::launch() {
  if (!queueing_) return;
  bool has_failed = true;
  deferring_errors([&] {
    queueing_->finish();
    has_failed = false;
  });
  ledger_.end_plan(has_failed);
  queueing_.reset();
  queued_operands_ = 0;
}

// A scatter changes only some of its output's elements, so it needs the others as an input would.
void Interpreter::require_inputs_usable(const Instruction& instruction) const {
  for (const Argument& input : instruction.inputs) {
    if (input.view == nullptr || input.view->layout.numel() == 0) continue;
    ledger_.require_usable(*input.view->storage);
  }
  if (instruction.opcode == Opcode::scatter || instruction.opcode == Opcode::scatter_add) {
    ledger_.require_usable(*instruction.output().storage);
  }
}

// Strides of 0 let four bytes pose as 2^48 elements. That would take days to sum, and the two
// kernels that make packed copies of their operands would make them outside the memory limit.
void Interpreter::require_affordable(const Instruction& instruction) const {
  for (const auto operands : {instruction.outputs, instruction.inputs}) {
    for (const Argument& operand : operands) {
      if (operand.view != nullptr) require_within_limit(*operand.view->storage);
    }
  }
  const bool is_copied =
      instruction.opcode == Opcode::matmul || instruction.opcode == Opcode::cross_entropy;
  for (const Argument& input : instruction.inputs) {
    if (input.view != nullptr &&
        input.view->layout.numel() * (is_copied ? 8 : 1) > host_.memory_limit) {
      fail<OutOfMemoryError>("an operand of shape {} is past the server's memory limit of {} MiB.",
                             input.view->shape(), host_.memory_limit >> 20);
    }
  }
}

const char* Interpreter::keep_name(std::string_view name) {
  if (name.empty()) return nullptr;
  name = name.substr(0, kLongestName);
  if (const auto found = names_.find(name); found != names_.end()) return found->c_str();
  return names_.size() < kMostKept ? names_.emplace(name).first->c_str() : nullptr;
}

const Program* Interpreter::keep_program(ByteSpan bytes) {
  if (bytes.empty()) return nullptr;
  if (const auto found = programs_.find(as_text(bytes)); found != programs_.end()) {
    return &found->second;
  }
  if (programs_.size() >= kMostKept || bytes.size() > kLongestProgram) {
    fail<ValueError>("a client may use {} programs, of {} bytes each.", kMostKept, kLongestProgram);
  }
  return &programs_.emplace(as_text(bytes), Reader(bytes).program()).first->second;
}

}  // namespace wick::remote
