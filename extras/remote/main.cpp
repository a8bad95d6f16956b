// wick-server: lends this machine's CPU or GPU to the programs that know its secret.
#include <CLI/CLI.hpp>
#include <csignal>
#include <iostream>
#include <wick/remote.hpp>

int main(int argc, char** argv) try {
  // Block both signals. Later threads inherit the mask, so only `sigwait` below receives them.
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGINT);
  sigaddset(&stop, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  std::signal(SIGPIPE, SIG_IGN);  // a closed pipe on the log must not kill the server

  wick::remote::ServerOptions options;
  std::string device = "cpu";
  std::int64_t mebibytes = 0;
  int threads = wick::get_num_threads();
  CLI::App app("Serves a device to Wick programs on other machines.");
  app.footer(
      "The secret is WICK_TOKEN, or the first line of the file WICK_TOKEN_FILE (by default\n"
      "~/.wick/token). If there is neither, a random one is written to that file.");
  app.option_defaults()->always_capture_default();
  app.add_option("--listen", options.listen, "HOST:PORT; port 0 picks a free one");
  app.add_option("--device", device, "cpu, cuda or cuda:N");
  app.add_option("--threads", threads, "CPU threads for each client's ops");
  app.add_option("--memory", mebibytes, "MiB for all clients; 0 is half the RAM, or a whole GPU")
      ->check(CLI::Range(0, 1 << 28));
  app.add_option("--max-clients", options.max_clients, "Connections at once");
  app.add_option("--timeout", options.timeout, "Seconds before a silent client is dropped");
  CLI11_PARSE(app, argc, argv);

  wick::set_num_threads(threads);
  options.device = wick::Device::parse(device);
  options.memory_limit = mebibytes << 20;
  options.log = [](const std::string& line) { std::cerr << "wick-server: " + line + '\n'; };
  const wick::remote::Server server(options);
  std::cout << "listening on " << server.address() << '\n' << std::flush;

  int received = 0;
  sigwait(&stop, &received);
  std::_Exit(0);  // without waiting for what the clients have left running
} catch (const std::exception& error) {
  std::cerr << "wick-server: " << error.what() << '\n';
  return 1;
}
