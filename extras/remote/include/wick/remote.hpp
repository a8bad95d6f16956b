// Remote devices: tensors that live on another machine, and the server that holds them.
//
//   gpu-host$ wick-server --listen 0.0.0.0:7878 --device cuda
//   DeviceGuard guard(Device::remote("gpu-host:7878"));  // and nothing else changes
//
// An op checks its arguments here, sends its instructions and returns at once. Only a read waits,
// so a training loop pays for the network's delay about as often as it prints. Both sides must
// know one secret: WICK_TOKEN, or else the file that WICK_TOKEN_FILE names, or else ~/.wick/token.
//
// `Device::remote` is all that most programs need. This header is for those that want to choose
// the secret or the timeout, to hang up, or to be a server.
//
// Read next: wire.hpp, then client.cpp and interpreter.hpp.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <wick/compile.hpp>

namespace wick::remote {

// For `connect`. An empty secret is looked for in the usual places.
struct ClientOptions {
  std::string secret{};
  double timeout = 10;  // seconds of silence; a server that is only busy is never silent
};

// A connection, and so a device, of its own. Throws DeviceError if there is none to be had.
Device connect(std::string_view address, const ClientOptions& options = {});

// The server frees the device's tensors. Any that are left here can only be destroyed.
void disconnect(Device device);

// The plans that the server has made for this device, over all compiled functions.
CompileStats compile_stats(Device device);

// The same settings as wick-server's flags.
struct ServerOptions {
  std::string listen = "127.0.0.1:7878";  // port 0 picks a free one
  Device device{};
  std::string secret{};  // if none is found, a random one is written to the file
  // In bytes, for all clients together. 0 is half of the machine's memory, or all of a GPU's.
  std::int64_t memory_limit = 0;
  // Connections at once, those still shaking hands included.
  int max_clients = 64;

  double timeout = 300;  // seconds of silence; long, since a client may be stopped in a debugger
  std::function<void(const std::string&)> log{};  // told of failed connections, from any thread
};

// Serves on threads of its own for as long as it lives.
class Server {
 public:
  explicit Server(ServerOptions options = {});
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  std::string address() const;  // "HOST:PORT", with the port that it got
  int clients() const;          // how many are connected now
  std::int64_t memory() const;  // the bytes that count against the limit now

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace wick::remote
