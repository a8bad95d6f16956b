// The server: one thread accepts connections, and each connection gets a Channel and an
// Interpreter.
//
// A session's interpreter owns everything that its client allocated. However the connection ends,
// the session's loop exits and destroys the interpreter, which frees that memory.
#include <unistd.h>

#include <asio/post.hpp>
#include <list>
#include <wick/remote.hpp>

#include "channel.hpp"
#include "check.hpp"
#include "interpreter.hpp"
#include "secret.hpp"
#include "system/system.hpp"

namespace wick::remote {

namespace {

ServerOptions completed(ServerOptions options) {
  if (options.device.is_remote()) {
    fail<DeviceError>("a server serves a device of its own machine, not {}.", options.device);
  }
  if (options.memory_limit < 0 || options.memory_limit > kMaxElements || options.max_clients < 1) {
    fail<ValueError>("a server cannot have a limit of {} bytes and {} clients.",
                     options.memory_limit, options.max_clients);
  }
  require_sensible_timeout(options.timeout);
  // A GPU needs no limit, since allocation fails when it is full. The CPU does: Linux overcommits
  // memory, and kills the process when the memory runs out.
  if (options.memory_limit == 0) {
    options.memory_limit = options.device.is_cpu()
                               ? ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE) / 2
                               : int64_t{1} << 40;
  }
  if (!options.log) options.log = [](const std::string& /*line*/) {};
  options.secret = find_or_make_secret(options.secret, options.log);
  return options;
}

tcp::acceptor listen_on(asio::io_context& io, const std::string& address) try {
  return {io, resolve(address).begin()->endpoint()};
} catch (const asio::system_error& error) {
  fail<DeviceError>("cannot listen on {}: {}.", address, error.code().message());
}

}  // namespace

class Server::Listener {
 public:
  explicit Listener(ServerOptions options)
      : options_(completed(std::move(options))),
        host_{options_.device, options_.memory_limit},
        acceptor_(listen_on(io_, options_.listen)),
        address_(address_of(acceptor_.local_endpoint())) {
    accept();
    thread_ = os::start_thread("wick-remote", [this] { io_.run(); });
  }

  ~Listener() {
    io_.stop();
    thread_.join();
    for (Session& session : sessions_) session.channel.close(Channel::kHungUp);
  }

  const std::string& address() const { return address_; }
  int clients() const { return clients_; }
  int64_t memory() const { return host_.memory; }

 private:
  struct Session {
    Session(tcp::socket socket, const ServerOptions& options)
        : peer(address_of(socket.remote_endpoint())),
          channel(std::move(socket), options.secret, options.timeout) {}

    std::string peer;
    Channel channel;
    std::jthread thread;
  };

  void accept() {
    acceptor_.async_accept([this](const asio::error_code& error, tcp::socket socket) {
      try {
        if (error) throw asio::system_error(error);
        admit(std::move(socket));
      } catch (const std::exception& failure) {
        options_.log(fmt::format("turned a connection away: {}", failure.what()));
        // An exhausted resource, such as file descriptors, needs time to recover, so back off.
        if (error) std::this_thread::sleep_for(std::chrono::milliseconds(100));
      }
      accept();
    });
  }

  // Only the accepting thread touches the list, so a session posts its removal to that thread.
  void admit(tcp::socket socket) {
    if (std::ssize(sessions_) >= options_.max_clients) {
      fail<DeviceError>("the limit is {} clients.", options_.max_clients);
    }
    std::list<Session> fresh;
    const auto session = fresh.emplace(fresh.end(), std::move(socket), options_);
    session->thread = os::start_thread("wick-remote", [this, session] {
      serve(session->channel);
      if (const std::string why = session->channel.why_closed(); why != Channel::kHungUp) {
        options_.log(fmt::format("dropped {}: {}.", session->peer, why));
      }
      asio::post(io_, [this, session] {
        sessions_.erase(session);
        --clients_;
      });
    });
    sessions_.splice(sessions_.end(), fresh);
    ++clients_;
  }

  void serve(Channel& channel) try {
    if (!channel.wait_until_open()) return;
    {
      const auto send = [&](ByteSpan message, ByteSpan data) {
        channel.send(message, data);
        channel.flush();
      };
      Interpreter interpreter(host_, send, [&] { return channel.is_open(); });
      for (Bytes frame; channel.receive(frame);) interpreter.run(frame);
    }
    empty_cache(host_.device);
  } catch (const std::exception& error) {
    channel.close(error.what());
  }

  const ServerOptions options_;
  Host host_;
  asio::io_context io_;
  tcp::acceptor acceptor_;
  const std::string address_;
  std::atomic<int> clients_ = 0;
  std::list<Session> sessions_;
  std::jthread thread_;
};

Server::Server(ServerOptions options) : listener_(std::make_unique<Listener>(std::move(options))) {}
Server::~Server() = default;

std::string Server::address() const { return listener_->address(); }
int Server::clients() const { return listener_->clients(); }
int64_t Server::memory() const { return listener_->memory(); }

}  // namespace wick::remote
