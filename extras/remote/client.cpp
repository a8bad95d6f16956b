// The remote backend: each call becomes a message, and only the calls that need a reply wait.
//
// To allocate, the client picks a new id and sends it to the server, which takes no round trip. The
// Storage holds that id in place of an address. As with a GPU's addresses, the host never
// dereferences it.
#include <pthread.h>

#include <bitset>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <wick/remote.hpp>

#include "backend.hpp"
#include "channel.hpp"
#include "check.hpp"
#include "secret.hpp"

namespace wick {
namespace remote {
namespace {

int64_t id_of(Storage& storage) { return std::bit_cast<int64_t>(storage.memory()); }
int64_t first_byte(const View& view) { return view.layout.offset * size_of(view.dtype); }
int64_t byte_count(const View& view) { return view.layout.numel() * size_of(view.dtype); }

}  // namespace

class Client final : public Backend {
 public:
  Client(std::string_view address, const ClientOptions& options) : address_(address) {
    require_sensible_timeout(options.timeout);
    const auto endpoints = resolve(address);
    channel_.emplace(endpoints, find_secret(options.secret), options.timeout);
    if (!channel_->wait_until_open()) {
      fail<DeviceError>("cannot connect to remote:{}: {}.", address, channel_->why_closed());
    }
    // The server may be an older or a newer build, with different fused opcodes.
    ask(message_.start(Request::opcodes));
    Reader opcodes = next_reply();
    for (size_t i = 0; i < kOpcodes.size() && !opcodes.empty(); ++i) {
      accepted_[i] = opcodes.text() == description_of(static_cast<Opcode>(i));
    }
  }

  const std::string& address() const { return address_; }

  // `fork` copies the connection, but neither its I/O thread nor a thread that may hold the mutex.
  // The parent also keeps using the socket. So the child must not touch the channel or the mutex.
  void mark_as_inherited() { is_inherited_ = true; }

  bool is_connected() {
    if (is_inherited_) return false;
    const std::lock_guard lock(mutex_);
    return channel_ && channel_->is_open();
  }

  void disconnect() {
    if (is_inherited_) return;
    const std::lock_guard lock(mutex_);
    if (channel_ && !channel_->is_open()) why_gone_ = channel_->why_closed();
    reply_timeout_ =
        std::chrono::seconds(1);  // work that takes longer is abandoned with the tensors
    print_unread_errors();
    channel_.reset();
  }

  // Called at exit, which must not block on another thread that is waiting for the server.
  void disconnect_if_idle() {
    if (is_inherited_) return;
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock.owns_lock()) return;
    print_unread_errors();
    channel_.reset();
  }

  std::byte* allocate(int64_t bytes) override {
    const auto lock = lock_or_fail();
    send(message_.start(Request::create).integer(++last_id_).integer(bytes));
    return std::bit_cast<std::byte*>(last_id_);
  }

  void release(std::byte* memory, int64_t /*bytes*/) noexcept override {
    if (is_inherited_) return;
    const std::lock_guard lock(mutex_);
    skipped_.erase(std::bit_cast<int64_t>(memory));
    try_to_send(message_.start(Request::release).integer(std::bit_cast<int64_t>(memory)));
  }

  void upload(const View& to, const void* from) override {
    const int64_t id = id_of(*to.storage);
    const ByteSpan data(static_cast<const std::byte*>(from), byte_count(to));
    for (int64_t done = 0; done < std::ssize(data); done += kChunk) {
      const auto lock = lock_for_this_thread();
      send(message_.start(Request::write).integer(id).integer(first_byte(to) + done),
           data.subspan(done, std::min(kChunk, std::ssize(data) - done)));
      if (std::ssize(data) > kChunk) channel_->flush();
    }
  }

  void download(void* to, const View& from) override {
    const int64_t id = id_of(*from.storage);
    const int64_t count = byte_count(from);
    const auto lock = lock_for_this_thread();
    ask(message_.start(Request::read).integer(id).integer(first_byte(from)).integer(count));
    for (int64_t done = 0; done < count; done += kChunk) {
      std::ranges::copy(next_reply().take(std::min(kChunk, count - done)),
                        static_cast<std::byte*>(to) + done);
    }
  }

  PendingErrors run(const Instruction& instruction) override {
    send(Request::run, instruction);
    return {};
  }
  bool accepts(Opcode fused) const override { return accepted_[static_cast<size_t>(fused)]; }

  bool defer(const Instruction& instruction) override {
    send(Request::queue, instruction);
    return true;
  }
  bool launch_deferred() override {
    tell(Request::launch);
    return true;
  }

  // The server skips updates only after an error, and until that error has been reported. So the
  // client asks about skipped updates only after an error, and a normal step costs no round trip.
  int64_t take_skipped_updates(Storage& storage) override {
    if (!may_have_skipped_ || !storage.has_memory()) return 0;
    const auto lock = lock_or_fail();
    while (std::exchange(must_fetch_skipped_, false)) {
      ask(message_.start(Request::skipped));
      int64_t listed = 0;
      for (Reader list = next_reply(); !list.empty(); ++listed) {
        int64_t& skipped = skipped_[list.integer()];
        skipped += list.integer();
      }
      must_fetch_skipped_ = listed == kLongestList;
    }
    const auto found = skipped_.extract(id_of(storage));
    may_have_skipped_ = !skipped_.empty();
    return found.empty() ? 0 : found.mapped();
  }

  void synchronize() override {
    const auto lock = lock_for_this_thread();
    ask(message_.start(Request::synchronize));
    next_reply();
  }

  std::pair<MemoryStats, CompileStats> stats() {
    const auto lock = lock_or_fail();
    ask(message_.start(Request::stats));
    Reader in = next_reply();
    return {{in.integer(), in.integer(), in.integer(), in.integer()},
            {in.integer(), in.integer(), in.integer(), in.integer(), in.integer()}};
  }
  MemoryStats memory_stats() override { return stats().first; }
  void reset_peak_memory() override { tell(Request::reset_peak_memory); }
  void empty_cache() override { tell(Request::empty_cache); }

 private:
  // Flow control. The network's buffers have room for thousands of training steps, and a read would
  // wait for them all. So after this many instructions the client sends a ping, and waits for the
  // reply to the previous ping.
  static constexpr int kPingInterval = 2048;

  std::unique_lock<std::mutex> lock_or_fail() {
    if (is_inherited_) {
      fail<DeviceError>(
          "remote:{} was connected before a fork, so it and its tensors belong to the parent "
          "process. Connect again in the child.",
          address_);
    }
    return std::unique_lock(mutex_);
  }

  // The server reports an error to the client thread whose work failed, so it must be told
  // whenever requests start coming from a different thread.
  std::unique_lock<std::mutex> lock_for_this_thread() {
    auto lock = lock_or_fail();
    if (std::exchange(last_thread_, thread_number()) != thread_number()) {
      send(message_.start(Request::thread).integer(last_thread_));
    }
    return lock;
  }

  void tell(Request request) {
    if (is_inherited_) return;
    const std::lock_guard lock(mutex_);
    message_.start(request);
    try_to_send(request == Request::launch ? message_.integer(thread_number()) : message_);
  }

  void send(Request request, const Instruction& instruction) {
    // Allocating an id sends a separate message, so do that before building this one.
    for (const auto arguments : {instruction.outputs, instruction.inputs}) {
      for (const Argument& argument : arguments) {
        if (argument.view != nullptr) id_of(*argument.view->storage);
      }
    }
    const auto lock = lock_for_this_thread();
    send(message_.start(request).instruction(instruction, id_of));
    if (++since_query_ < kPingInterval) return;
    ask(message_.start(Request::ping));
    owed_a_ping_ = true;
  }

  // The methods below are called with the mutex held.

  bool try_to_send(Writer& message, ByteSpan data = {}) {
    return channel_ && channel_->send(message.finish(data.size()), data);
  }

  void send(Writer& message, ByteSpan data = {}) {
    if (!try_to_send(message, data)) fail_as_lost();
  }

  // Replies arrive in order, so after this call the next reply is the one to `query`.
  void ask(Writer& query) {
    send(query);
    channel_->flush();
    since_query_ = 0;
    if (std::exchange(owed_a_ping_, false)) next_reply();
  }

  Reader next_reply() {
    if (replies_.empty()) {
      if (!channel_->receive(frame_, reply_timeout_)) fail_as_lost();
      replies_ = Reader(frame_);
    }
    Reader reply = replies_.message();
    if (reply.choice(Reply::failed, "kind of reply") == Reply::ok) return reply;
    must_fetch_skipped_ = true;
    may_have_skipped_ = true;
    located(reply.failure()).raise();
  }

  // Adds the server's address. The message already names the op that failed, which is usually not
  // the op that is waiting here.
  Failure located(Failure failure) const {
    failure.message += fmt::format(" (on remote:{})", address_);
    return failure;
  }

  void print_unread_errors() try {
    ask(message_.start(Request::unreported));
    for (Reader list = next_reply(); !list.empty();) located(list.failure()).print_as_unread();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the server has gone, or is too slow
  }

  [[noreturn]] void fail_as_lost() {
    fail<DeviceError>("remote:{} is lost, and its tensors with it: {}.", address_,
                      channel_ ? channel_->why_closed() : why_gone_);
  }

  const std::string address_;
  bool is_inherited_ = false;
  std::mutex mutex_;
  std::optional<Channel> channel_;
  std::string why_gone_ = "this program disconnected";
  Writer message_;
  Bytes frame_;
  Reader replies_;       // what is left of `frame_`
  int64_t last_id_ = 0;  // ids are never reused, so a stale id cannot name a new storage
  int since_query_ = 0;
  bool owed_a_ping_ = false;
  int64_t last_thread_ = 0;  // the last thread that the server was told of
  std::optional<std::chrono::seconds> reply_timeout_;
  std::bitset<kOpcodes.size()> accepted_;

  bool must_fetch_skipped_ = false;  // an error has arrived since `skipped_` was last fetched
  std::unordered_map<int64_t, int64_t> skipped_;  // by id, until an optimizer takes it
  // True if a fetch is due or `skipped_` has entries. It is read without the mutex.
  std::atomic<bool> may_have_skipped_ = false;
};

}  // namespace remote

// The index of a remote Device is a position in this list of clients. Tensors may outlive a
// connection, so no client is ever removed.
class RemoteDevices {
 public:
  static Device add(std::unique_ptr<remote::Client> client) {
    const std::lock_guard lock(all().mutex_);
    if (all().clients_.empty()) std::atexit(disconnect_all);
    all().clients_.push_back(std::move(client));
    return {DeviceType::remote, static_cast<int>(all().clients_.size()) - 1};
  }

  // Every new tensor calls this, so each thread caches its last result to avoid the lock.
  static remote::Client& at(int index) {
    thread_local std::pair<int, remote::Client*> last{-1, nullptr};
    if (last.first != index) {
      const std::lock_guard lock(all().mutex_);
      last = {index, all().clients_.at(index).get()};
    }
    return *last.second;
  }

  // The one connection to `address` that all callers of Device::remote share.
  static Device shared(std::string_view address) {
    const std::lock_guard one_at_a_time(all().connecting_);
    if (const auto found = all().shared_.find(address); found != all().shared_.end()) {
      if (of(found->second).is_connected()) return found->second;
      of(found->second).disconnect();
    }
    const Device device = remote::connect(address);
    const std::lock_guard lock(all().mutex_);  // so that a fork never sees a half-changed map
    all().shared_.insert_or_assign(std::string(address), device);
    return device;
  }

  static remote::Client& of(Device device) {
    if (!device.is_remote()) fail<DeviceError>("{} is not a remote device.", device);
    return at(device.index());
  }

 private:
  // The forking thread holds the list's mutex, so that the child gets a consistent list. It does
  // not wait for `connecting_`, which can be held for seconds; the child replaces that mutex.
  RemoteDevices() {
    const auto in_child = [] {
      for (const auto& client : all().clients_) client->mark_as_inherited();
      std::construct_at(&all().connecting_);
      all().mutex_.unlock();
    };
    pthread_atfork([] { all().mutex_.lock(); }, [] { all().mutex_.unlock(); }, in_child);
  }

  // A channel's thread uses Asio's static objects, so it must end before they are destroyed.
  static void disconnect_all() {
    const std::lock_guard lock(all().mutex_);
    for (const auto& client : all().clients_) client->disconnect_if_idle();
  }

  static RemoteDevices& all() {
    static auto* devices = new RemoteDevices;
    return *devices;
  }

  std::mutex mutex_;
  std::vector<std::unique_ptr<remote::Client>> clients_;
  std::mutex connecting_;
  std::map<std::string, Device, std::less<>> shared_;
};

Backend& remote_backend(int index) { return RemoteDevices::at(index); }
std::string remote_address(int index) { return RemoteDevices::at(index).address(); }

Device remote::connect(std::string_view address, const ClientOptions& options) {
  return RemoteDevices::add(std::make_unique<Client>(address, options));
}

void remote::disconnect(Device device) { RemoteDevices::of(device).disconnect(); }

CompileStats remote::compile_stats(Device device) {
  return RemoteDevices::of(device).stats().second;
}

Device Device::remote(std::string_view address) { return RemoteDevices::shared(address); }

}  // namespace wick
