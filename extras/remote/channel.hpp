// Channel: sends and receives frames over TLS. The client and the server use the same class.
//
// Each channel has an I/O thread, so the thread that computes never touches the socket:
//
//   send() -> [ filling ] -> [ writing ] ~~~ network ~~~ [ reading ] -> [ ready ] -> receive()
//
// - Batching. Messages accumulate for a millisecond, or while the previous frame is being written.
// - Back-pressure. These four buffers are the only ones. If nobody takes `ready`, reading stops,
//   TCP blocks the other side's write, its `filling` buffer fills up, and its send() blocks.
// - Liveness. The I/O thread sends heartbeats however long a computation takes. So silence can only
//   mean that the peer or the network is gone, and a short timeout is safe.
#pragma once

#include <asio/ip/tcp.hpp>
#include <asio/ssl/stream.hpp>
#include <asio/steady_timer.hpp>
#include <condition_variable>
#include <optional>
#include <thread>

#include "tls.hpp"
#include "wire.hpp"

namespace wick::remote {

using asio::ip::tcp;

// Resolves "HOST:PORT", where an IPv6 host is in brackets. Throws DeviceError.
tcp::resolver::results_type resolve(std::string_view address);
std::string address_of(const tcp::endpoint& endpoint);

void require_sensible_timeout(double seconds);

class Channel {
 public:
  // Both constructors return at once. The handshake continues on the I/O thread.
  Channel(const tcp::resolver::results_type& server, std::string_view secret, double timeout);
  Channel(tcp::socket client, std::string_view secret, double timeout);
  ~Channel();

  // These return false once the channel has closed. `receive` also does if its timeout expires.
  bool wait_until_open();
  bool send(ByteSpan message, ByteSpan data = {});
  bool receive(Bytes& frame, std::optional<std::chrono::seconds> timeout = {});
  bool is_open();

  void flush();  // sends now, without waiting to batch more messages

  static constexpr std::string_view kHungUp = "it closed the connection";
  void close(std::string_view reason);
  std::string why_closed();

 private:
  enum class State : std::uint8_t { opening, open, closed };

  struct Greeting {
    std::array<char, 4> name{'w', 'i', 'c', 'k'};
    std::uint32_t version = kVersion;
    std::uint32_t timeout_ms = 0;
  };

  Channel(Side side, std::string_view secret, double timeout);
  void start();

  // These run on the I/O thread. `then` makes a completion handler that calls the next step.
  auto then(void (Channel::*next)());
  void close_after(const asio::error_code& error);
  void shake_hands();
  void greet();
  void read_greeting();
  void open();
  void read_length();
  void read_frame();
  void deliver();
  void write(bool even_if_empty);
  void written();
  void wait_for_tick();
  void tick();

  asio::io_context io_{1};
  Tls tls_;
  asio::ssl::stream<tcp::socket> stream_{io_, tls_.context()};
  asio::steady_timer ticker_{io_};
  asio::steady_timer batch_timer_{io_};
  Side side_;
  double timeout_;  // these three are in seconds
  double tick_;
  double silence_ = 0;
  Greeting greeting_;  // ours, and then the peer's
  std::uint32_t length_ = 0;
  Bytes reading_;
  Bytes writing_;
  bool is_writing_ = false;

  std::mutex mutex_;  // guards the members below
  std::condition_variable changed_;
  State state_ = State::opening;
  std::string why_closed_;
  Bytes filling_ = Bytes(kLengthBytes);
  Bytes ready_;
  bool is_ready_ = false;
  bool is_stalled_ = false;  // `reading_` holds a whole frame, but `ready_` has not been taken
  bool will_write_ = false;  // a write of `filling_` is already scheduled

  std::jthread thread_;
};

}  // namespace wick::remote
