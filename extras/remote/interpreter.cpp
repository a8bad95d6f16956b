// Decodes, validates and executes one request at a time. interpreter.hpp explains the design.
#include "interpreter.hpp"

#include <algorithm>
#include <utility>

#include "check.hpp"

namespace wick::remote {

namespace {

constexpr size_t kMostStorages = 1 << 20;
constexpr size_t kMostKept = 4096;  // programs, and names of ops
constexpr size_t kLongestName = 256;
constexpr size_t kLongestProgram = 1024;         // in bytes
constexpr size_t kMostQueuedOperands = 1 << 16;  // in all the queues
constexpr size_t kMostQueues = 64;

// A placeholder for a program that exceeds the limits. It lets the rest of the instruction be
// decoded, so that the instruction's outputs can be marked as lost.
const Program& refused_program() {
  return Program::cached<1>([](Expr x) { return x; });
}

Failure current_failure() { return Failure::from(std::current_exception()); }

}  // namespace

// Decodes the names, programs, scalars and storages of an instruction: see core/encoding.hpp.
class Interpreter::InstructionReader {
 public:
  InstructionReader(Interpreter& interpreter, Reader& in) : interpreter_(interpreter), in_(in) {}

  int64_t integer() { return in_.integer(); }
  const char* name() { return interpreter_.keep_name(in_.text()); }
  const Program* program() {
    return interpreter_.keep_program(std::as_bytes(std::span(in_.text())));
  }
  int scalar() {
    scalars.push_back(in_.scalar());
    return static_cast<int>(scalars.size()) - 1;
  }
  int slot(int64_t id) {
    storages.push_back(&interpreter_.find(id));
    return static_cast<int>(storages.size()) - 1;
  }

  std::vector<Scalar> scalars;
  std::vector<const std::shared_ptr<Storage>*> storages;

 private:
  Interpreter& interpreter_;
  Reader& in_;
};

Interpreter::Interpreter(Host& host, Send send, std::function<bool()> is_connected)
    : host_(host), send_(std::move(send)), tenant_(host, std::move(is_connected)) {}

// The storages are released first, so any queued instructions are dead code, and are dropped.
Interpreter::~Interpreter() {
  storages_.clear();
  tenant_.begin_turn();
  launch_all();
  tenant_.end_turn();
}

void Interpreter::run(ByteSpan frame) {
  for (Reader messages(frame); !messages.empty() && tenant_.is_connected();) {
    tenant_.begin_turn();
    Reader rest = std::exchange(messages, Reader());  // after a bad length, nothing can be read
    try {
      const Reader message = rest.message();
      messages = rest;
      serve(message);
    } catch (const std::exception&) {
      tenant_.failures()->add(current_failure());
    }
  }
  tenant_.end_turn();
}

void Interpreter::serve(Reader message) {
  switch (const Request request = message.choice(Request::unreported, "kind of request")) {
    case Request::create:
      return create(message);
    case Request::release: {
      const int64_t id = message.integer();
      if (storages_.erase(id) == 0) fail<ValueError>("there is no storage {} to release.", id);
      return;
    }
    case Request::write:
      return write(message);
    case Request::run:
    case Request::queue:
      return execute(message, request == Request::queue);
    case Request::launch:
      return launch(message.integer());
    case Request::reset_peak_memory:
      return tenant_.reset_peak_memory();
    case Request::empty_cache:
      tenant_.empty_cache();
      return empty_cache(host_.device);
    case Request::thread:
      detail::modes.thread = message.integer(1, INT64_MAX, "number of a thread");
      return;
    default:
      return serve_query(request, message);
  }
}

// The client is waiting, so it gets a reply even if the request fails.
void Interpreter::serve_query(Request request, Reader& message) try {
  reply_.start(Reply::ok);
  if (request != Request::ping) launch(thread_number());
  switch (request) {
    case Request::read:
      return read(message);
    case Request::synchronize:
      tenant_.synchronize();
      tenant_.failures()->report();
      break;
    case Request::stats: {
      const MemoryStats memory = tenant_.memory_stats();
      const CompileStats plans = detail::stats_of(*plans_);
      for (const int64_t figure :
           {memory.live_bytes, memory.peak_bytes, memory.cached_bytes, memory.system_allocations,
            plans.launches, plans.plans_made, plans.plans_kept, plans.queued, plans.launched}) {
        reply_.integer(figure);
      }
      break;
    }
    case Request::opcodes:
      for (size_t i = 0; i < kOpcodes.size(); ++i) {
        const auto opcode = static_cast<Opcode>(i);
        reply_.text(accepts(opcode) ? description_of(opcode) : "");
      }
      break;
    case Request::skipped:
      list_skipped();
      break;
    case Request::unreported:
      launch_all();
      tenant_.synchronize();
      for (const Failure& failure : tenant_.failures()->take_unreported()) reply_.failure(failure);
      break;
    default:
      break;
  }
  answer();
} catch (const std::exception&) {
  reply_.start(Reply::failed).failure(current_failure());
  answer();
}

bool Interpreter::accepts(Opcode opcode) const {
  return !info(opcode).has(OpcodeInfo::kFused) || (detail::modes.fused && tenant_.accepts(opcode));
}

void Interpreter::list_skipped() {
  int64_t listed = 0;
  for (const auto& [id, storage] : storages_) {
    const int64_t skipped = tenant_.take_skipped_updates(*storage);
    if (skipped == 0) continue;
    reply_.integer(id).integer(skipped);
    if (++listed == kLongestList) return;
  }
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
  const auto own = queues_.find(thread_number());
  if (own != queues_.end() && own->second.queue->holds(*to.storage)) launch(thread_number());
  FailureLog& log = *tenant_.failures();
  try {
    require_within_limit(*to.storage);
    tenant_.upload(to, data.data());
    log.note_written(*to.storage, {}, /*is_whole=*/std::ssize(data) == to.storage->bytes());
  } catch (const std::exception&) {
    const Failure failure = current_failure();
    log.note_lost(*to.storage, log.add(failure), failure);
  }
}

void Interpreter::read(Reader& message) {
  const int64_t id = message.integer();
  const int64_t offset = message.integer();
  const View from = byte_range(id, offset, message.integer());
  tenant_.synchronize();
  tenant_.failures()->report(from.storage.get());
  require_within_limit(*from.storage);

  const int64_t count = from.layout.numel();
  Bytes chunk;
  for (int64_t done = 0; done < count && tenant_.is_connected(); done += kChunk) {
    chunk.resize(std::min(kChunk, count - done));
    tenant_.begin_turn();
    tenant_.download(chunk.data(), from.with(from.layout.sliced(0, done, std::ssize(chunk))));
    answer(chunk);
  }
}

void Interpreter::execute(Reader& message, bool queued) {
  if (queued_operands_ > kMostQueuedOperands || queues_.size() > kMostQueues) launch_all();
  if (!queued) launch(thread_number());

  InstructionReader reader(*this, message);
  const encoding::Task task = encoding::decode(reader);
  const auto view_for = [&](const encoding::Value& value) {
    return View{*reader.storages[value.slot], value.dtype, value.layout};
  };
  const encoding::Bound bound(task, view_for, reader.scalars);
  const Instruction& instruction = bound.instruction();
  try {
    const ErrorOrigin origin(instruction.origin);
    if (instruction.program == &refused_program()) {
      fail<ValueError>("a client may use {} programs, of {} bytes each.", kMostKept,
                       kLongestProgram);
    }
    validate(instruction);
    if (!accepts(instruction.opcode)) fail<DeviceError>("the server has no kernel for this op.");
    require_affordable(instruction);
  } catch (const Error&) {
    if (task.outputs.empty() || !std::ranges::all_of(task.outputs, &encoding::Value::is_view))
      throw;
    launch(thread_number());
    run_or_skip(instruction, current_failure());
    return;
  }
  if (queued) return enqueue(instruction);
  run_or_skip(instruction);
}

// Each client thread has a separate queue, as it would locally. With one shared queue, timing would
// decide where a plan ends, and so which ops are fused, and so how sums are rounded.
void Interpreter::enqueue(const Instruction& instruction) {
  ThreadQueue& own = queues_.try_emplace(thread_number(), *plans_).first->second;
  own.queue->push(instruction);
  const size_t operands = instruction.inputs.size() + instruction.outputs.size();
  own.operands += operands;
  queued_operands_ += operands;
}

// Destroying a queue launches it. Its failures are reported to the client thread that owns it.
void Interpreter::launch(int64_t thread) {
  const detail::Override<int64_t> owner(detail::modes.thread, thread);
  if (const auto taken = queues_.extract(thread)) queued_operands_ -= taken.mapped().operands;
}

void Interpreter::launch_all() {
  while (!queues_.empty()) launch(queues_.begin()->first);
}

// With strides of 0, a storage of four bytes can back a view of 2^48 elements. Summing that would
// take days, and a kernel that packs its operands would allocate the copy outside the memory limit.
// So a view's element count is limited too, and not only its storage's size.
void Interpreter::require_affordable(const Instruction& instruction) const {
  for (const auto operands : {instruction.outputs, instruction.inputs}) {
    for (const Argument& operand : operands) {
      if (operand.view != nullptr) require_within_limit(*operand.view->storage);
    }
  }
  const bool is_copied = info(instruction.opcode).has(OpcodeInfo::kPacksInputs);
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
  if (programs_.size() >= kMostKept || bytes.size() > kLongestProgram) return &refused_program();
  return &programs_.emplace(as_text(bytes), Reader(bytes).program()).first->second;
}

}  // namespace wick::remote
