// Remote devices: tensors that live on another machine, and the server that holds them.
//
//   gpu-host$ wick-server --listen 0.0.0.0:7878 --device cuda
//   DeviceGuard guard(Device::remote("gpu-host:7878"));  // and nothing else changes
//
// An op checks its arguments locally, sends its instructions and returns at once. Only reading a
// value waits, so a training loop pays the network's latency about as often as it prints. Both
// sides must know the same secret: WICK_TOKEN, or else the contents of the file that
// WICK_TOKEN_FILE names, or else of ~/.wick/token.
//
// `Device::remote` is all that most programs need. Use this header to choose the secret or the
// timeout, to disconnect, or to run a server.
//
// Read next: wire.hpp, then client.cpp and interpreter.hpp.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <wick/compile.hpp>

namespace wick::remote {

// Options for `connect`. If the secret is empty, it is looked up as described above.
struct ClientOptions {
  std::string secret{};
  double timeout = 10;  // seconds of silence; a busy server still sends heartbeats
};

// Opens a new connection, which is a new device. Throws DeviceError if it cannot connect.
Device connect(std::string_view address, const ClientOptions& options = {});

// Closes the connection, and the server frees the device's tensors. Any Tensor that still refers to
// them can only be destroyed.
void disconnect(Device device);

// Statistics on the plans that the server has made for this device, over all compiled functions.
CompileStats compile_stats(Device device);

// The same settings as wick-server's flags.
struct ServerOptions {
  std::string listen = "127.0.0.1:7878";  // port 0 picks a free one
  Device device{};
  std::string secret{};  // if none is found, a random secret is written to the token file
  // In bytes, for all clients together. 0 is half of the machine's memory, or all of a GPU's.
  std::int64_t memory_limit = 0;
  // The most simultaneous connections, including those still in their handshake.
  int max_clients = 64;

  double timeout = 300;  // seconds of silence; long, since a client may be stopped in a debugger
  std::function<void(const std::string&)> log{};  // called on failed connections, from any thread
};

// A server. It serves clients on background threads until it is destroyed.
class Server {
 public:
  explicit Server(ServerOptions options = {});
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  std::string address() const;  // "HOST:PORT", with the port that was bound
  int clients() const;          // how many are connected now
  std::int64_t memory() const;  // the bytes that count against the limit now

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace wick::remote
