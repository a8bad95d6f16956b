// Peers that break the protocol. Each gets an error or is dropped, and the server goes on.
#include <openssl/x509.h>

#include <asio/connect.hpp>
#include <asio/read.hpp>
#include <asio/write.hpp>

#include "channel.hpp"
#include "interpreter.hpp"
#include "serving.hpp"

using namespace wick::remote;
using encoding::kDigit;

namespace {

// A client that knows the secret, but sends whatever it is told to.
class Rogue {
 public:
  explicit Rogue(const Server& server) : channel_(resolve(server.address()), kSecret, 10) {
    REQUIRE(channel_.wait_until_open());
  }

  void send(ByteSpan bytes) { channel_.send(bytes); }
  void send(Request request, const std::vector<int64_t>& fields) {
    Writer message;
    message.start(request);
    for (const int64_t field : fields) message.integer(field);
    send(message.finish());
  }

  // Runs `iota` on a view, given as its id, offset, dtype and rank, and each size and stride.
  void fill(const std::vector<int64_t>& view, Opcode opcode = Opcode::iota) {
    std::vector<int64_t> fields{static_cast<int64_t>(opcode) * kDigit * kDigit,
                                encoding::kMostOperands + 1, 0, 0};
    fields.insert(fields.end(), view.begin(), view.end());
    send(Request::run, fields);
  }

  // The error that the server has been keeping, or "ok".
  std::string verdict() {
    send(Request::synchronize, {});
    return answer();
  }

  std::string answer() {
    Bytes frame;
    REQUIRE(channel_.receive(frame));
    Reader reply = Reader(frame).message();
    return reply.integer() == 0 ? "ok" : reply.failure().message;
  }

 private:
  Channel channel_;
};

// A connection with nothing on top of TLS.
struct RawPeer {
  explicit RawPeer(const Server& server) {
    asio::connect(stream.next_layer(), resolve(server.address()));
  }

  void greet(uint32_t version = kVersion) {
    stream.handshake(Side::client);
    write({0x6B636977, version, 10'000});  // "wick"
    std::array<uint32_t, 3> greeting{};
    asio::read(stream, asio::buffer(greeting));
  }
  void write(const std::vector<uint32_t>& words) { asio::write(stream, asio::buffer(words)); }

  asio::io_context io;
  Tls tls{Side::client, kSecret};
  asio::ssl::stream<tcp::socket> stream{io, tls.context()};
};

class Log {
 public:
  void add(const std::string& line) {
    const std::lock_guard lock(mutex_);
    text_ += line;
  }
  std::string text() {
    const std::lock_guard lock(mutex_);
    return text_;
  }

 private:
  std::mutex mutex_;
  std::string text_;
};

constexpr int64_t int64s(int64_t rank) {
  return rank * kDigit + static_cast<int64_t>(DType::int64);
}

bool works(const Server& server) {
  return ones({2}, {.device = connect_to(server.address())}).sum().item<float>() == 2;
}

}  // namespace

TEST_CASE("integers of every size survive the wire") {
  using Limits = std::numeric_limits<int64_t>;
  const int64_t value = GENERATE(as<int64_t>(), 0, -1, 63, 64, -65, Limits::max(), Limits::min());
  Writer writer;
  Reader message = Reader(writer.start(value).finish()).message();
  CHECK(message.integer() == value);
  CHECK_THROWS_WITH(message.integer(), Mentions("cut off"));
}

TEST_CASE("a bad request is an error for that client alone, which can go on") {
  const Server server = serve();
  Rogue client(server);
  client.send(Request::create, {1, 32});
  client.fill({1, 0, int64s(1), 4, 1});
  REQUIRE(client.verdict() == "ok");

  const auto refusal = [&](const std::vector<int64_t>& view) {
    client.fill(view);
    return client.verdict();
  };
  constexpr int64_t kHuge = int64_t{1} << 62;
  CHECK_THAT(refusal({1, 0, kDigit + 15, 4, 1}), Mentions("15 as the dtype"));
  client.fill({1, 0, int64s(1), 4, 1}, static_cast<Opcode>(200));
  CHECK_THAT(client.verdict(), Mentions("200 as the opcode"));
  CHECK_THAT(refusal({1, 0, int64s(9)}), Mentions("9 as the rank"));
  CHECK_THAT(refusal({1, 0, int64s(2), kHuge, 4, 4, 1}), Mentions("past the limit"));
  CHECK_THAT(refusal({1, 0, int64s(1), -4, 1}), Mentions("negative"));
  CHECK_THAT(refusal({1, 0, int64s(1), 5, 1}), Mentions("outside its storage"));
  CHECK_THAT(refusal({1, -1, int64s(1), 4, 1}), Mentions("outside its storage"));
  CHECK_THAT(refusal({1, 0, int64s(1), 5, kHuge}), Mentions("outside its storage"));
  CHECK_THAT(refusal({1, 0, int64s(1), 4}), Mentions("cut off"));

  client.send(Request::read, {1, 30, 3});
  CHECK_THAT(client.answer(), Mentions("not within"));
  client.send(Request::write, {1, 31, 0, 0});
  CHECK_THAT(client.verdict(), Mentions("not within"));
  client.send(Request::create, {1, 8});
  CHECK_THAT(client.verdict(), Mentions("already"));
  client.send(static_cast<Request>(99), {});
  CHECK_THAT(client.verdict(), Mentions("kind of request"));

  Rogue stranger(server);
  stranger.send(Request::read, {1, 0, 8});
  CHECK_THAT(stranger.answer(), Mentions("no storage 1"));

  CHECK(refusal({1, 0, int64s(1), 4, 1}) == "ok");
  client.send(Request::release, {1});
  CHECK_THAT(refusal({1, 0, int64s(1), 4, 1}), Mentions("no storage 1"));
  CHECK(works(server));
}

TEST_CASE("a fused op that a server declines runs there as its definition") {
  asio::io_context io;
  tcp::acceptor acceptor(io, resolve("127.0.0.1:0").begin()->endpoint());
  const std::string address = address_of(acceptor.local_endpoint());
  const std::jthread server([&] {
    detail::modes.fused = false;  // so it lists no fused opcode, and refuses any that it is sent
    Host host{.device = Device::cpu(), .memory_limit = 1 << 20};
    Channel channel(acceptor.accept(), kSecret, 10);
    const auto send = [&](ByteSpan message, ByteSpan data) { channel.send(message, data); };
    Interpreter interpreter(host, send, [&] { return channel.is_open(); });
    for (Bytes frame; channel.wait_until_open() && channel.receive(frame);) interpreter.run(frame);
  });
  const Device far = connect_to(address);
  const Tensor x = zeros({1, 4}, {.device = far, .requires_grad = true});
  const Tensor loss = nn::cross_entropy(x, tensor({2}, far));
  loss.backward();
  CHECK_THAT(loss, AllClose(std::log(4.0)));
  CHECK_THAT(x.grad(), AllClose({{0.25, 0.25, -0.75, 0.25}}));
  CHECK_THAT(x.softmax(1), AllClose({{0.25, 0.25, 0.25, 0.25}}));
  disconnect(far);
}

TEST_CASE("a broadcast cannot be used to get round the memory limit") {
  const Server server = serve({.memory_limit = 1 << 20});
  const DeviceGuard guard(connect_to(server.address()));
  const Tensor row = ones({1, 1}, {.dtype = DType::int8}).expand({1, 1 << 19});
  matmul(row, row.transpose(0, 1));
  CHECK_THROWS_AS(synchronize(), OutOfMemoryError);
}

TEST_CASE("a peer that is silent, or speaks something else, is dropped") {
  Log log;
  const Server server = serve({.timeout = 0.5, .log = [&](const auto& line) { log.add(line); }});
  RawPeer peer(server);
  std::string reason;
  SECTION("before the handshake") { reason = "no answer within 0.5 s"; }
  SECTION("in the middle of a frame") {
    peer.greet();
    peer.write({100, 0});
    reason = "silent for 0.5 s";
  }
  SECTION("not TLS") {
    asio::write(peer.stream.next_layer(), asio::buffer("GET / HTTP/1.1\r\n\r\n"));
    reason = "not Wick";
  }
  SECTION("the version of Wick 0.1.0") {
    peer.greet(1);
    reason = "it speaks version 1 of the protocol, and this build version 3";
  }
  SECTION("a frame past the limit") {
    peer.greet();
    peer.write({kMaxFrame + 1});
    reason = "the limit is";
  }
  CHECK(eventually([&] { return !log.text().empty() && is_empty(server); }));
  CHECK_THAT(log.text(), Mentions(reason));
  CHECK(works(server));
}

TEST_CASE("a client that dies in the middle of a frame leaves nothing behind") {
  const Server server = serve();
  RawPeer peer(server);
  peer.greet();
  Writer message;
  const auto send_frame = [&](ByteSpan bytes) {
    peer.write({static_cast<uint32_t>(bytes.size())});
    asio::write(peer.stream, asio::buffer(bytes.data(), bytes.size()));
  };
  send_frame(message.start(Request::create).integer(1).integer(4096).finish());
  send_frame(message.start(Request::write).integer(1).integer(0).text("data").finish());
  REQUIRE(eventually([&] { return server.memory() == 4096; }));

  peer.write({100, 0});
  peer.stream.next_layer().close();
  CHECK(eventually([&] { return is_empty(server); }));
  CHECK(works(server));
}

TEST_CASE("a server cannot stand in a certificate for the secret") {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"), EVP_PKEY_free);
  const std::unique_ptr<X509, decltype(&X509_free)> certificate(X509_new(), X509_free);
  X509_gmtime_adj(X509_getm_notBefore(certificate.get()), 0);
  X509_gmtime_adj(X509_getm_notAfter(certificate.get()), 3600);
  X509_set_pubkey(certificate.get(), key.get());
  X509_sign(certificate.get(), key.get(), nullptr);
  asio::ssl::context context(asio::ssl::context::tlsv13);
  REQUIRE(SSL_CTX_use_cert_and_key(context.native_handle(), certificate.get(), key.get(), nullptr,
                                   1) == 1);

  asio::io_context io;
  tcp::acceptor acceptor(io, resolve("127.0.0.1:0").begin()->endpoint());
  const std::string address = address_of(acceptor.local_endpoint());
  const std::jthread impostor([&] {
    asio::ssl::stream<tcp::socket> stream(acceptor.accept(), context);
    asio::error_code refused;
    std::ignore = stream.handshake(Side::server, refused);
  });
  CHECK_THROWS_WITH(connect_to(address), Mentions("certificate verify failed"));
}
