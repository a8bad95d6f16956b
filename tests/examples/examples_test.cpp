// The examples that use files, run as a user runs them: as processes, which can be killed. Also
// the files that earlier versions wrote (stored/README.md). Tags name the extras that a case needs.
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <random>
#include <thread>

#include "scratch.hpp"
#include "stored/run.hpp"
#include "testing.hpp"
#ifdef HAS_PCRE2
#include "bpe.hpp"
#include "gpt.hpp"
#endif

#ifdef __APPLE__
extern char** environ;
#endif

namespace {

std::string path_in(const char* variable, const std::string& name) {
  const char* folder = std::getenv(variable);
  if (folder == nullptr) throw std::runtime_error("run this suite through `meson test`");
  return folder + ("/" + name);
}

std::string penguins() { return path_in("WICK_SAMPLE_DATA", "penguins.csv"); }

std::string stored(const std::string& name) {
  return path_in("WICK_SAMPLE_DATA", "../../tests/stored/" + name);
}

// Starts a built example. All that it prints goes to the file "log".
pid_t start(const Scratch& scratch, std::vector<std::string> words) {
  words[0] = path_in("WICK_EXAMPLES", words[0]);
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, scratch.path("log").c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t process = 0;
  REQUIRE(posix_spawn(&process, argv[0], &actions, nullptr, argv.data(), environ) == 0);
  posix_spawn_file_actions_destroy(&actions);
  return process;
}

// Gives what the example printed.
std::string run(const Scratch& scratch, const std::vector<std::string>& words, int exit_code = 0) {
  int status = 0;
  waitpid(start(scratch, words), &status, 0);
  INFO(scratch.read("log"));
  REQUIRE(WIFEXITED(status));
  REQUIRE(WEXITSTATUS(status) == exit_code);
  return scratch.read("log");
}

double last_number(const std::string& log) { return std::stod(log.substr(log.rfind(' '))); }

// `write_row(out, row, noise)` writes each row's cells. The noise is a draw from N(0, 1).
std::string csv_of(const std::string& header, int rows, const auto& write_row, int seed = 0) {
  std::mt19937 random(seed);
  std::ostringstream out;
  out << header << '\n';
  for (int row = 0; row < rows; ++row) {
    write_row(out, row, std::normal_distribution()(random));
    out << '\n';
  }
  return out.str();
}

}  // namespace

TEST_CASE("vae learns, and draws its samples as a grid", "[images]") {
  const Scratch scratch;
  write_mnist_part(scratch, "train", 256);
  write_mnist_part(scratch, "t10k", 20);
  const std::string log =
      run(scratch, {"vae", "--device", "cpu", "--data", scratch.folder(), "--epochs", "50",
                    "--samples", scratch.path("samples.png")});
  CHECK(last_number(log) < 130);  // an untrained model has 784 ln 2 = 543
  const Tensor grid = data::load_image(scratch.path("samples.png"));
  REQUIRE(grid.shape() == Dims{3, 8 * 30 + 2, 8 * 30 + 2});
  // The stripes of these images are all in their first ten rows.
  CHECK(grid.narrow(1, 2, 10).mean().item<float>() >
        3 * grid.narrow(1, 12, 18).mean().item<float>());
}

TEST_CASE("fashion_mnist, killed again and again, ends where an unbroken run does", "[plots]") {
  const Scratch scratch;
  write_mnist_part(scratch, "train", 600);
  write_mnist_part(scratch, "t10k", 20);
  const auto command = [&](const std::string& checkpoint, const char* every) {
    return std::vector<std::string>{"fashion_mnist",
                                    "--device",
                                    "cpu",
                                    "--data",
                                    scratch.folder(),
                                    "--checkpoint",
                                    scratch.path(checkpoint),
                                    "--checkpoint-every",
                                    every,
                                    "--save",
                                    scratch.path("weights")};
  };
  CHECK(run(scratch, command("unbroken", "1000")).ends_with("test accuracy 1.0000\n"));

  // Even kills come just as a save has begun to write, and odd ones up to 20 ms after that.
  std::mt19937 random(0);
  int killed = 0;
  for (int attempt = 0; attempt < 6; ++attempt) {
    const std::string draft = scratch.path("broken.wick-draft");
    std::filesystem::remove(draft);
    const pid_t process = start(scratch, command("broken", "1"));
    int status = 0;
    while (waitpid(process, &status, WNOHANG) == 0) {
      std::error_code absent;
      if (std::filesystem::file_size(draft, absent) > 0 && !absent) {
        std::this_thread::sleep_for(std::chrono::microseconds(attempt % 2 * (random() % 20'000)));
        kill(process, SIGKILL);
      }
      std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    killed += WIFSIGNALED(status) ? 1 : 0;
  }
  CHECK(killed > 0);
  run(scratch, command("broken", "1000"));
  CHECK((scratch.read("broken") == scratch.read("unbroken")));

  const std::string log = run(
      scratch, {"fashion_mnist", "--data", scratch.folder(), "--load", scratch.path("weights")});
  CHECK(log.find("epoch") == std::string::npos);
  CHECK(log.ends_with("test accuracy 1.0000\n"));
}

TEST_CASE("csv_mlp classifies, and predicts new rows by column name", "[tables][plots]") {
  const Scratch scratch;
  const std::string model = scratch.path("model");
  CHECK(last_number(run(scratch, {"csv_mlp", penguins(), "--target", "Species", "--save", model})) >
        0.95);

  const std::string birds =
      scratch.write("birds.csv",
                    "body_mass_g;tag;flipper_length_mm;bill_depth_mm;bill_length_mm\n"
                    "5400;=a;220;15,0;48,5\n3600;b;188;18,5;38,0\n");
  run(scratch, {"csv_mlp", birds, "--load", model, "--output", scratch.path("out.csv")});
  const data::Table out = data::load_csv(scratch.path("out.csv"));
  CHECK(out.text("predicted_species") == std::vector<std::string>{"Gentoo", "Adelie"});
  CHECK(out.text("tag") == std::vector<std::string>{"=a", "b"});
  CHECK_THAT(scratch.read("out.csv"), Mentions("\"'=a\""));

  const std::string before = scratch.read("birds.csv");
  run(scratch, {"csv_mlp", birds, "--load", model, "--output", birds}, 1);
  CHECK(scratch.read("birds.csv") == before);
}

TEST_CASE("csv_mlp regresses, gives a baseline and a plot, and stops at a bad cell",
          "[tables][plots]") {
  const Scratch scratch;
  const std::string log = run(scratch, {"csv_mlp", penguins(), "--target", "body_mass_g", "--plot",
                                        scratch.path("loss.svg")});
  CHECK_THAT(log,
             Mentions("\"species\" as 3 categories", "4 features", "baseline RMSE", "test R2"));
  CHECK(last_number(log) > 0.75);
  CHECK_THAT(scratch.read("loss.svg"), Mentions("training", "validation"));

  const std::string holed = scratch.write("holed.csv", "a,b\n1,2.5\n3,1.5.\n5,6\n");
  CHECK(run(scratch, {"csv_mlp", holed, "--target", "b"}, 1).find("line 3, column 2") !=
        std::string::npos);
}

TEST_CASE("csv_mlp stops at a doubtful table, and the flag that it names gets past it",
          "[tables][plots]") {
  const auto [text, place, flag, value] =
      GENERATE(table<std::string, std::string, std::string, std::string>({
          {"a\ty\n950\t1\n1.234\t2\n", "line 3, column 1", "--decimal", "."},
          {"a,y\n1,EU\n2,NA\n", "line 3, column 2", "--keep-label", "NA"},
          {"a,y\n1,$12\n2,$13\n", "line 2, column 2", "--task", "classify"},
          {"a,y\n1/2/2024,2\n3/4/2024,4\n", "line 3, column 1", "--day-first", "false"},
          {"a,b,y\n1,12.5%,2\n3,7%,4\n", "line 3, column 2", "--ignore", "b"},
          {"a,y\n1,p\n2,q\n4,Total\n", "line 4, column 2", "--summary-rows", "skip"},
          {"a,y\nIda,1,2\nBo,3,4\n", "line 1", "--row-names", ""},
          {"\"a\" \"y\"\n1 2\n3 4\n", "line 1", "--separator", "space"},
          {"a,y\n1,0\n2,1\n3,0\n4,1.0\n", "line 5, column 2", "--task", "classify"},
          {"Sales report, by year\na,y\n1,2\n3,4\n", "Line 2", "--header-line", "2"},
          {"Lab, May\na, cm;y\n1,5;p\n2,5;q\n", "\";\"", "--separator", ";"},
      }));
  CAPTURE(text);
  const Scratch scratch;
  const std::string file = scratch.write("table.csv", text);
  CHECK_THAT(run(scratch, {"csv_mlp", file, "--target", "y"}, 1), Mentions(place, flag));
  run(scratch, {"csv_mlp", file, "--target", "y", value.empty() ? flag : flag + "=" + value});
}

TEST_CASE("csv_mlp learns from, and predicts for, every row of a table with no header",
          "[tables][plots]") {
  const Scratch scratch;
  const std::string file = scratch.write("table.csv", "1,oak\n2,oak\n3,oak\n8,elm\n9,elm\n");
  const std::string model = scratch.path("model");
  CHECK_THAT(run(scratch, {"csv_mlp", file, "--target", "oak"}, 1),
             Mentions("line 1", "--no-header"));
  CHECK_THAT(
      run(scratch, {"csv_mlp", file, "--no-header", "--target", "column_2", "--save", model}),
      Mentions("4 training, 0 validation and 1 test rows"));
  const std::string row = scratch.write("row.csv", "9\n");
  CHECK(run(scratch, {"csv_mlp", row, "--no-header", "--load", model}) ==
        "\"column 1\",\"predicted_column 2\"\n\"9\",\"elm\"\n");
}

TEST_CASE("csv_mlp counts a row of empty cells as one with no target, unless it is spacing",
          "[tables][plots]") {
  const Scratch scratch;
  const std::string file = scratch.write("table.csv", "a,y\n1,2\n,\n3,4\n");
  CHECK_THAT(run(scratch, {"csv_mlp", file, "--target", "y"}), Mentions("1 row with no \"y\""));
  const std::string log = run(scratch, {"csv_mlp", file, "--target", "y", "--skip-empty-rows"});
  CHECK_THAT(log, Mentions("\n1 training") && !Mentions("leaving out"));
}

TEST_CASE("csv_mlp says that it learns from an unnamed first column", "[tables][plots]") {
  const Scratch scratch;
  const std::string file = scratch.write("table.csv", ",a,y\n23,1,2\n35,3,4\n");
  CHECK_THAT(run(scratch, {"csv_mlp", file, "--target", "y"}),
             Mentions("reading \"column 1\" as numbers", "if ids, leave it out", "2 features"));
}

TEST_CASE("csv_mlp predicts new rows of a sorted table with an id as well as its test says",
          "[tables][plots]") {
  const Scratch scratch;
  // The classes overlap, so that no model can be right more than 0.8 of the time.
  const auto rows_from = [&](const std::string& name, int first) {
    return scratch.write(name, csv_of(
                                   "n,x,y", 1500,
                                   [&](std::ostream& out, int row, double noise) {
                                     const int label = row / 500;
                                     out << first + row << ',' << 2 * label + noise << ",c"
                                         << label;
                                   },
                                   first));
  };
  const std::string model = scratch.path("model");
  const std::string log =
      run(scratch, {"csv_mlp", rows_from("old.csv", 1), "--target", "y", "--save", model});
  CHECK_THAT(log, Mentions("leaving out \"n\"", "actual \\ predicted", "baseline accuracy 0.3333"));
  run(scratch, {"csv_mlp", rows_from("new.csv", 1501), "--load", model, "--output",
                scratch.path("out.csv")});
  const data::Table out = data::load_csv(scratch.path("out.csv"));
  const auto right =
      (out.labels("y").indices == out.labels("predicted_y").indices).sum().item<double>();
  CHECK(right / 1500 > 0.75);
  CHECK(std::abs(right / 1500 - last_number(log)) < 0.06);
}

TEST_CASE("csv_mlp gets no false score from an id, and keeps the measurements", "[tables][plots]") {
  using Cell = std::function<int(int)>;
  const Cell sparse = [](int row) { return 5000 + row * 977 + row * row % 900; };
  const auto [name, cell, is_id] = GENERATE_COPY(table<std::string, Cell, bool>({
      {"ticket", [](int row) { return 1004 + 4 * row; }, true},
      {"left", [](int row) { return 2000 - 3 * row; }, true},
      {"id", [](int row) { return row / 3; }, true},
      {"subject", [](int row) { return 100 + row / 5; }, true},
      {"patient_number", sparse, true},
      {"patientid", sparse, true},
      {"index", sparse, true},
      {"uric_acid", sparse, false},
      {"amount_paid", sparse, false},
  }));
  CAPTURE(name);
  const Scratch scratch;
  const auto write_row = [&, &value = cell](std::ostream& out, int row, double noise) {
    out << value(row) << ',' << noise << (row < 150 ? ",a" : ",b");
  };
  const std::string file = scratch.write("table.csv", csv_of(name + ",noise,y", 300, write_row));
  const std::string log = run(scratch, {"csv_mlp", file, "--target", "y"});
  CHECK_THAT(log, Mentions((is_id ? "leaving out \"" : "reading \"") + name, "reading \"noise"));
  CHECK((is_id ? last_number(log) < 0.7 : last_number(log) > 0.9));
}

TEST_CASE("csv_mlp reads codes, NA and old dates as they were meant", "[tables][plots]") {
  const Scratch scratch;
  const auto write_row = [](std::ostream& out, int row, double /*noise*/) {
    out << std::array{"02139", "00501", "94305"}[row % 3] << ',' << 100 + row % 7 << ','
        << std::array{"NA", "EU", "AS", ""}[row % 4] << ",25/03/" << 50 + row % 19
        << (row % 4 == 0 ? ",home" : ",away");
  };
  const std::string file =
      scratch.write("table.csv", csv_of("zip,shop,region,born,y", 200, write_row));
  CHECK_THAT(run(scratch, {"csv_mlp", file, "--target", "y"}, 1),
             Mentions("born", "--latest-year"));
  const std::string log = run(
      scratch, {"csv_mlp", file, "--target", "y", "--latest-year", "2000", "--categories", "shop"});
  CHECK_THAT(log, Mentions("\"zip\" as 3 categories", "--numbers", "\"shop\" as 7 categories",
                           "\"region\" as 4 categories", "\"born\" as dates"));
  CHECK(last_number(log) == 1);
}

TEST_CASE("csv_mlp learns from categories and dates, and takes gaps and new categories later",
          "[tables][plots]") {
  const Scratch scratch;
  // 200 towns. A linear model of one-hot towns and weekdays would explain 0.99 of the variance.
  const std::string file = scratch.write(
      "sales.csv", csv_of("town,day,y", 3000, [](std::ostream& out, int row, double noise) {
        const int town = row / 15;
        const int day = row % 28 + 1;
        out << 't' << town << ",2024-02-" << day << ','
            << town * 7 % 10 + (day % 7 == 4 ? 5 : 0) + 0.3 * noise;
      }));
  const std::string model = scratch.path("model");
  CHECK(last_number(run(scratch, {"csv_mlp", file, "--target", "y", "--save", model})) > 0.98);

  const std::string later =
      scratch.write("later.csv", "day,town\n11 Feb 2024,T1\n2024-02-12,Oz\n,t0\n");
  CHECK_THAT(run(scratch, {"csv_mlp", later, "--load", model, "--output", scratch.path("out.csv")}),
             Mentions("filled 1 gap in \"day\"", "never seen", "\"Oz\""));
  const std::vector<double> y = data::load_csv(scratch.path("out.csv")).values("predicted_y");
  CHECK(std::abs(y.at(0) - 12) < 1);
  CHECK(std::abs(y.at(1) - 4.5) < 2);  // an average town
  CHECK(y.at(2) < 4);
}

TEST_CASE("csv_mlp learns from categories alone", "[tables][plots]") {
  const Scratch scratch;
  const std::string file =
      scratch.write("table.csv", csv_of("a,y", 60, [](std::ostream& out, int row, double) {
                      out << "uvw"[row % 3] << ',' << "pqp"[row % 3];
                    }));
  const std::string model = scratch.path("model");
  CHECK(last_number(run(scratch, {"csv_mlp", file, "--target", "y", "--save", model})) == 1);
  CHECK(run(scratch, {"csv_mlp", scratch.write("new.csv", "a\nv\n"), "--load", model})
            .ends_with("\"q\"\n"));
}

TEST_CASE("neither more epochs nor other test rows change the model that csv_mlp saves",
          "[tables][plots]") {
  const Scratch scratch;
  const auto model_of = [&](const char* test_row, const char* epochs) {
    const std::string text = csv_of("a,b,y", 200, [&](std::ostream& out, int row, double noise) {
      if (row % 5 == 0)
        out << test_row;
      else
        out << row % 13 << ",k" << row % 17 << ',' << row % 13 + 5 * noise;
    });
    run(scratch, {"csv_mlp", scratch.write("table.csv", text), "--target", "y", "--epochs", epochs,
                  "--save", scratch.path("model")});
    return scratch.read("model");
  };
  const std::string model = model_of("1,k1,1.5", "200");
  CHECK((model_of("1,k1,1.5", "5000") == model));
  CHECK((model_of(",other,900", "200") == model));
}

TEST_CASE("csv_mlp names a class that looks like a slip", "[tables][plots]") {
  const Scratch scratch;
  const std::string file = scratch.write("table.csv", "a,y\n1,Oak\n2,Oak\n3,oak\n4,oak\n5,Oak.\n");
  CHECK_THAT(run(scratch, {"csv_mlp", file, "--target", "y"}),
             Mentions("\"oak\" differs from another only in case", "\"Oak.\" has only one row"));
}

TEST_CASE("gpt names the path and the cause of a bad config.json") {
  const auto [from, to, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"}", "", "not valid JSON"},
      {"\"gpt2\"", "2", "model_type"},
      {"{", R"({"tie_word_embeddings": "yes", )", "tie_word_embeddings"},
      {"n_layer", "layers", "n_layer must be a whole number"},
      {"8", "\"8\"", "n_embd must be a whole number"},
      {"8", "8.5", "n_embd must be a whole number"},
      {"3", "-3", "vocab_size must be a whole number"},
      {"8", "9", "n_head must divide"},
      {"1e-5", "null", "layer_norm_epsilon"},
      {"1,", "1000000000,", "n_layer is too large"},
      {"8", "8", "'wte.weight' is missing"},
  }));
  std::string config = R"({"model_type": "gpt2", "vocab_size": 3, "n_positions": 4, "n_embd": 8,
                           "n_head": 2, "n_layer": 1, "layer_norm_epsilon": 1e-5})";
  config.replace(config.find(from), from.size(), to);
  const Scratch scratch;
  const std::string path = scratch.write("config.json", config);
  save_safetensors(scratch.path("model.safetensors"), {{"ln_f.bias", zeros({8})}});
  CHECK_THAT(run(scratch, {"gpt", "--device", "cpu", "continue", scratch.folder(), "1"}, 1),
             Mentions(path, cause));
}

#ifdef HAS_PCRE2

namespace {

using Ids = std::vector<int64_t>;

// Each byte is its own id, the merges make 256 to 261, and 262 ends a text.
gpt::Tokenizer write_tokenizer(const Scratch& scratch) {
  nlohmann::json vocabulary{{"er", 256}, {"ow", 257},   {"low", 258},          {"Ġlow", 259},
                            {"aa", 260}, {"aaaa", 261}, {"<|endoftext|>", 262}};
  for (const auto& [spelling, byte] : gpt::byte_spellings()) vocabulary[spelling] = uint8_t(byte);
  return {scratch.write("vocab.json", vocabulary.dump()),
          scratch.write("merges.txt", "#version: 0.2\ne r\no w\nl ow\nĠ low\na a\naa aa\n")};
}

// A model of 8 positions that writes `script`, whatever its prompt: the blocks add nothing, and the
// embedding of position i is a large multiple of that of token i + 1.
void write_model(const Scratch& scratch, const Ids& script) {
  scratch.write("config.json", R"({"model_type": "gpt2", "vocab_size": 263, "n_positions": 8,
                    "n_embd": 64, "n_head": 2, "n_layer": 1, "layer_norm_epsilon": 1e-5})");
  const NoGradGuard no_grad;
  manual_seed(0);
  gpt::Model model({.vocabulary = 263, .context = 8, .width = 64, .heads = 2, .layers = 1});
  for (const Tensor& parameter : model.h.parameters()) parameter.zero_();
  for (int64_t i = 0; i + 1 < std::ssize(script); ++i) {
    model.wpe.weight[i].copy_(100 * model.wte.weight[script[i + 1]]);
  }
  save_safetensors(scratch.path("model.safetensors"), model.state_dict());
}

std::string continued(const Scratch& scratch, std::vector<std::string> words, int exit_code = 0) {
  words.insert(words.begin(), {"gpt", "--device", "cpu", "continue", scratch.folder()});
  return run(scratch, words, exit_code);
}

}  // namespace

TEST_CASE("the tokenizer cuts words as GPT-2 does") {
  using Words = std::vector<std::string_view>;
  CHECK(gpt::split_words("I'll pay  $20") == Words{"I", "'ll", " pay", " ", " $", "20"});
  CHECK(gpt::split_words("Zoë語٣🙂!\n\n\nx  ") ==
        Words{"Zoë語", "٣", "🙂!", "\n\n", "\n", "x", "  "});
  CHECK(gpt::split_words("!\u00A0!\u180E!") == Words{"!", "\u00A0", "!\u180E!"});
}

TEST_CASE("the tokenizer merges the earliest pair first, and only within a word") {
  const Scratch scratch;
  const gpt::Tokenizer tokenizer = write_tokenizer(scratch);
  CHECK(tokenizer.encode("lower  low") == Ids{258, 256, ' ', 259});
  CHECK(tokenizer.encode("aaaaaaa") == Ids{261, 260, 'a'});
  CHECK(tokenizer.encode("a'ver") == Ids{'a', '\'', 'v', 'e', 'r'});
  CHECK(tokenizer.encode("é\n") == Ids{0xC3, 0xA9, '\n'});
  CHECK(tokenizer.encode("a <|endoftext|>low<|") == Ids{'a', ' ', 262, 258, '<', '|'});
  CHECK(tokenizer.encode(std::string(40'000, 'a')) == Ids(10'000, 261));
  // Latin-1, a cut character, a spelling that is too long, a surrogate, and a number too large.
  for (const char* bad :
       {"a\xE9z", "a\xE8\xAA", "a\xC0\x80", "a\xED\xA0\x80", "a\xF4\x90\x80\x80"}) {
    CHECK_THROWS_WITH(tokenizer.encode(bad), Mentions("not valid UTF-8 at byte 2"));
  }
}

TEST_CASE("the tokenizer names the path and the cause of a bad file") {
  const auto [name, text, cause] = GENERATE(table<std::string, std::string, std::string>({
      {"vocab.json", R"({"a": 1)", "not valid JSON"},
      {"vocab.json", R"({"a": -1})", "whole number"},
      {"vocab.json", R"({"a": 1, "b": 1})", "two tokens have the id 1"},
      {"merges.txt", "e r\nlow\n", "line 2 must be two tokens"},
      {"merges.txt", "e r\nr e\n", "line 2 joins or makes a token that is not"},
      {"merges.txt", "e r\no w\n", "cut off"},
  }));
  const Scratch scratch;
  write_tokenizer(scratch);
  const std::string path = scratch.write(name, text);
  const auto load = [&] { gpt::Tokenizer(scratch.path("vocab.json"), scratch.path("merges.txt")); };
  CHECK_THROWS_WITH(load(), Mentions(path, cause));
  std::filesystem::remove(path);
  CHECK_THROWS_WITH(load(), Mentions(path, "cannot open"));
}

TEST_CASE("the tokenizer reads merges that were saved on Windows") {
  const Scratch scratch;
  write_tokenizer(scratch);
  const std::string merges = scratch.write(
      "merges.txt", "\uFEFF#version: 0.2\r\ne r\r\no w\r\nl ow\r\nĠ low\r\na a\r\naa aa\r\n\r\n");
  CHECK(gpt::Tokenizer(scratch.path("vocab.json"), merges).encode(" lower") == Ids{259, 256});
}

TEST_CASE("gpt prints whole characters, and stops at the end of a text") {
  const Scratch scratch;
  write_tokenizer(scratch);
  write_model(scratch, {258, 0xE8, 0xAA, 0x9E, 0xFF, 262, 'x'});
  CHECK(continued(scratch, {"--prompt", "low", "--count", "7"}) == "low語\uFFFD<|endoftext|>\n");
  CHECK(continued(scratch, {"--prompt", "low", "--count", "2"}) == "low\uFFFD\n");
  CHECK(continued(scratch, {"258", "--count", "6"}) == "258 232 170 158 255 262 120 \n");
  CHECK(run(scratch, {"gpt", "tokenize", scratch.folder(), scratch.write("text", "lower")}) ==
        "258 256 \n");
}

TEST_CASE("gpt continues from a tokenizer.json and shards", "[archives]") {
  const Scratch scratch;
  write_tokenizer(scratch);
  write_model(scratch, {258, 'e', 262});
  using nlohmann::json;
  json tokenizer = json::parse(R"({"pre_tokenizer": {"type": "ByteLevel"}, "model": {"type": "BPE",
      "merges": [["e", "r"], ["o", "w"], "l ow", "Ġ low", ["a", "a"], ["aa", "aa"]]}})");
  tokenizer["model"]["vocab"] = json::parse(scratch.read("vocab.json"));
  scratch.write("tokenizer.json", tokenizer.dump());
  json index;
  for (const auto& [name, weight] : load_safetensors(scratch.path("model.safetensors"))) {
    save_safetensors(scratch.path(name), {{name, weight}});
    index["weight_map"][name] = name;
  }
  scratch.write("model.safetensors.index.json", index.dump());
  for (const char* old : {"vocab.json", "merges.txt", "model.safetensors"})
    std::filesystem::remove(scratch.path(old));
  CHECK(continued(scratch, {"--prompt", "low", "--count", "3"}) == "lowe<|endoftext|>\n");

  tokenizer["model"]["type"] = "WordPiece";
  for (const std::string& text : {tokenizer.dump(), std::string("{\"model\"")}) {
    scratch.write("tokenizer.json", text);
    CHECK_THAT(continued(scratch, {"--prompt", "low"}, 1), Mentions("tokenizer.json: "));
  }
}

TEST_CASE("gpt says why it cannot continue a prompt") {
  const Scratch scratch;
  write_tokenizer(scratch);
  write_model(scratch, {});
  CHECK_THAT(continued(scratch, {}, 1), Mentions("nothing to continue"));
  CHECK_THAT(continued(scratch, {"263"}, 1), Mentions("no token 263"));
  CHECK_THAT(continued(scratch, {"--prompt", ""}, 1), Mentions("prompt is empty"));
  CHECK_THAT(continued(scratch, {"--prompt", "caf\xE9"}, 1), Mentions("UTF-8 at byte 4"));
  CHECK_THAT(continued(scratch, {"--prompt", "123456789"}, 1), Mentions("holds 8", "takes 9"));
  CHECK_THAT(continued(scratch, {"--prompt", "123", "--count", "6"}, 1), Mentions("--count 5"));
}

#endif

TEST_CASE("a stored checkpoint opens whole, and its run goes on to the same weights", "[plots]") {
  const std::string version = GENERATE("0.1.0", "0.2.0");
  const std::string path = stored(version + "-checkpoint.safetensors");
  Run<data::Curve> resumed(path);
  resumed.checkpoint.load();

  const StateDict saved = load_safetensors(path);
  const auto check_part = [&](const std::string& name, const StateDict& part) {
    for (const auto& [key, value] : saved.under(name)) CHECK_THAT(part[key], Equals(value));
  };
  check_part("model.", resumed.net.state_dict());
  check_part("optimizer.", resumed.adam.state_dict());
  check_part("schedule.", resumed.schedule.state_dict());
  check_part("position.", resumed.position.state_dict());
  CHECK(resumed.curve.steps() == 602);
  if (version == "0.1.0") {  // it kept one value for each stretch
    CHECK(resumed.curve.values() == saved["curve.values"].narrow(0, 0, 301).to_vector<double>());
  } else {
    check_part("curve.", resumed.curve.state_dict());
  }

  resumed.train_until(612);
  const StateDict expected = load_safetensors(stored(version + "-weights.safetensors"));
  for (const auto& [name, weight] : resumed.net.state_dict()) {
    CHECK_THAT(weight, AllClose(expected[name], 1e-5));
  }
}

TEST_CASE("a stored csv_mlp model predicts what it did", "[tables][plots]") {
  const Scratch scratch;
  const std::string version = GENERATE("0.1.0", "0.2.0");
  const data::Table then = data::load_csv(stored(version + "-predictions.csv"));
  std::vector<data::Column> birds;
  for (const std::string& name : then.columns()) {
    if (!name.starts_with("predicted_")) birds.push_back({name, then.text(name)});
  }
  data::save_csv(scratch.path("birds.csv"), birds);
  const auto predict = [&](const std::string& model) {
    run(scratch, {"csv_mlp", scratch.path("birds.csv"), "--load", stored(model), "--output",
                  scratch.path("out.csv")});
    return data::load_csv(scratch.path("out.csv"));
  };

  CHECK(predict(version + "-species.safetensors").text("predicted_species") ==
        then.text("predicted_species"));
  CHECK_THAT(predict(version + "-mass.safetensors").numbers({"predicted_body_mass_g"}),
             AllClose(then.numbers({"predicted_body_mass_g"})));
}
