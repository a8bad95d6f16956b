// A command line for the model of gpt.hpp and the tokenizer of bpe.hpp.
//
//   gpt train FILE                      learn a text one byte at a time, then write more of it
//   gpt continue FOLDER --prompt TEXT   load a published GPT-2, and continue the text
//   gpt continue FOLDER 464 3290 ...    the same, from token ids to token ids
//   gpt tokenize FOLDER FILE            print the token ids of a text
#include "gpt.hpp"

#include <CLI/CLI.hpp>
#include <chrono>
#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "text.hpp"
#ifdef HAS_PCRE2
#include "bpe.hpp"
#endif

using namespace wick;
using gpt::read_file;

namespace {

struct Flags {
  std::string device = "best";
  std::string path;
  std::string text_file;
  std::string prompt;
  std::vector<int64_t> tokens;
  std::string logits;
  int64_t steps = 1000;
  int64_t count = -1;
  double temperature = -1;
  uint64_t seed = 0;
  bool eager = false;
  bool time = false;
};

void train(const Flags& flags) {
  const std::string text = read_file(flags.path);
  const std::set<char> distinct(text.begin(), text.end());
  const std::string alphabet(distinct.begin(), distinct.end());
  std::vector<int32_t> ids;
  ids.reserve(text.size());
  for (const char c : text) ids.push_back(static_cast<int32_t>(alphabet.find(c)));
  const Tensor corpus = from_vector(ids);
  if (corpus.numel() < 2) throw ValueError(flags.path + " has no text to learn from");

  gpt::Config config{.vocabulary = std::ssize(alphabet)};
  config.context = std::min(config.context, corpus.numel() - 1);
  gpt::Model model(config);
  optim::AdamW adam(model.parameters(), {.lr = 2e-3});
  optim::CosineAnnealingLR schedule(adam, {.T_max = flags.steps, .eta_min = 2e-4});

  std::function<Tensor()> step = [&] {
    const Tensor starts = randint(0, corpus.numel() - config.context, {16, 1});
    adam.zero_grad();
    Tensor loss = model.loss(corpus[starts + arange(config.context + 1)]);
    loss.backward();
    optim::clip_grad_norm_(model.parameters(), 1);
    adam.step();
    schedule.step();
    return loss;
  };
  if (!flags.eager) step = compile(step);
  for (int64_t i = 1; i <= flags.steps; ++i) {
    const Tensor loss = step();
    if (i % 100 == 0 || i == flags.steps)
      std::cout << "step " << i << ": loss " << loss.item<float>() << '\n' << std::flush;
  }

  const Tensor sample =
      model.generate(corpus.narrow(0, 0, 1).to(DType::int64), flags.count < 0 ? 400 : flags.count,
                     flags.temperature < 0 ? 0.8 : flags.temperature);
  for (const int64_t id : sample.to_vector<int64_t>()) std::cout << alphabet[id];
  std::cout << '\n';
}

gpt::Config read_config(const std::string& path) {
  const auto refusal = [&](const std::string& cause) { return FileError(path + ": " + cause); };
  const auto json = nlohmann::json::parse(read_file(path), nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) throw refusal("it is not valid JSON, or holds no object.");
  const auto field = [&](const std::string& key) { return json.value(key, nlohmann::json()); };

  // gpt.hpp implements only these values of these settings.
  const nlohmann::json plain{{"activation_function", "gelu_new"},
                             {"tie_word_embeddings", true},
                             {"scale_attn_weights", true},
                             {"scale_attn_by_inverse_layer_idx", false}};
  if (field("model_type") != "gpt2") throw refusal("its model_type must be \"gpt2\".");
  for (const auto& [key, value] : plain.items()) {
    if (json.value(key, value) == value) continue;
    throw refusal("this is not a plain GPT-2, whose " + key + " is " + value.dump() + ".");
  }

  const auto size = [&](const std::string& key) {
    const nlohmann::json value = field(key);
    if (value.is_number_integer() && value > 0 && value <= INT32_MAX) return value.get<int64_t>();
    throw refusal("its " + key + " must be a whole number from 1 to 2^31 - 1.");
  };
  const nlohmann::json eps = field("layer_norm_epsilon");
  if (!eps.is_number() || eps < 0) throw refusal("its layer_norm_epsilon must be 0 or more.");
  const gpt::Config config{size("vocab_size"), size("n_positions"), size("n_embd"),
                           size("n_head"),     size("n_layer"),     eps};
  if (config.width % config.heads != 0) throw refusal("its n_head must divide its n_embd.");
  return config;
}

gpt::Model load_published(const std::string& folder, const gpt::Config& config) {
  // Skip each layer's causal mask, and any second copy of the embedding, that the files hold.
  const std::string file = folder + "/model.safetensors";
  const std::string index = file + ".index.json";
  const bool is_sharded = !std::ifstream(file).is_open() && std::ifstream(index).is_open();
  StateDict weights;
  for (const auto& [name, tensor] :
       is_sharded ? load_sharded_safetensors(index) : load_safetensors(file)) {
    if (name.ends_with(".attn.bias") || name.ends_with(".attn.masked_bias") ||
        name == "lm_head.weight")
      continue;
    weights.set(name.starts_with("transformer.") ? name.substr(name.find('.') + 1) : name, tensor);
  }

  try {
    // A mistyped n_layer would otherwise fill the memory, one small layer at a time.
    if (config.layers > std::ssize(weights)) throw ValueError("n_layer is too large.");
    gpt::Model model(config);
    model.load_state_dict(weights);
    return model;
  } catch (const Error& error) {
    throw FileError(
        folder +
        "/config.json: cannot load model.safetensors into what it describes: " + error.what());
  }
}

constexpr int64_t kUsualCount = 20;

// Calls goes_on(id) on each token of the prompt, then on each new token until it returns false.
void continue_prompt(const Flags& flags, const gpt::Config& config, const std::vector<int64_t>& ids,
                     const std::function<bool(int64_t)>& goes_on) {
  gpt::Model model = load_published(flags.path, config);
  const NoGradGuard no_grad;
  const Tensor prompt = from_vector(ids);
  if (!flags.logits.empty()) save_npy(flags.logits, model(prompt.unsqueeze())[0]);
  for (const int64_t id : ids) goes_on(id);

  const auto start = std::chrono::steady_clock::now();
  const Tensor all = model.generate(prompt, flags.count < 0 ? kUsualCount : flags.count,
                                    std::max(flags.temperature, 0.0), goes_on);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  if (flags.time) {
    std::cerr << '\n' << all.size(0) - prompt.size(0) << " tokens in " << taken.count() << " s\n";
  }
}

void continue_tokens(const Flags& flags) {
  const gpt::Config config = read_config(flags.path + "/config.json");
  for (const int64_t id : flags.tokens) {
    if (id >= 0 && id < config.vocabulary) continue;
    throw IndexError("there is no token " + std::to_string(id) + ": the ids run from 0 to " +
                     std::to_string(config.vocabulary - 1) + ".");
  }
  continue_prompt(flags, config, flags.tokens, [](int64_t id) {
    std::cout << id << ' ' << std::flush;
    return true;
  });
  std::cout << '\n';
}

#ifdef HAS_PCRE2

gpt::Tokenizer load_tokenizer(const std::string& folder) {
  if (std::ifstream(folder + "/tokenizer.json").is_open())
    return gpt::Tokenizer(folder + "/tokenizer.json");
  return {folder + "/vocab.json", folder + "/merges.txt"};
}

void continue_text(const Flags& flags) {
  if (flags.prompt.empty()) {
    throw ValueError("the prompt is empty. To start a new document, give '<|endoftext|>'.");
  }
  const gpt::Config config = read_config(flags.path + "/config.json");
  const gpt::Tokenizer tokenizer = load_tokenizer(flags.path);
  if (tokenizer.largest_id() >= config.vocabulary) {
    throw FileError(flags.path + ": the tokenizer has ids past the vocab_size of config.json.");
  }
  const std::vector<int64_t> ids = tokenizer.encode(flags.prompt);
  const int64_t room = config.context - std::ssize(ids);
  if ((flags.count < 0 ? kUsualCount : flags.count) > room) {
    throw ValueError("the model's context holds " + std::to_string(config.context) +
                     " tokens, and the prompt takes " + std::to_string(ids.size()) +
                     ". Shorten the prompt" +
                     (room > 0 ? ", or give --count " + std::to_string(room) + " or less." : "."));
  }

  std::string unprinted;
  continue_prompt(flags, config, ids, [&](int64_t id) {
    unprinted += tokenizer.decode(id);
    std::cout << gpt::take_characters(unprinted) << std::flush;
    return tokenizer.decode(id) != gpt::Tokenizer::kEndOfText;
  });
  std::cout << (unprinted.empty() ? "" : gpt::kReplacement) << '\n';
}

void tokenize(const Flags& flags) try {
  const std::string text = read_file(flags.text_file);
  for (const int64_t id : load_tokenizer(flags.path).encode(text)) std::cout << id << ' ';
  std::cout << '\n';
} catch (const ValueError& error) {
  throw FileError(flags.text_file + ": " + error.what());
}

#else

void continue_text(const Flags& /*flags*/) {
  throw Error("this build takes only token ids. Text needs PCRE2, which `./run gpt` installs.");
}
void tokenize(const Flags& flags) { continue_text(flags); }

#endif

}  // namespace

int main(int argc, char** argv) try {
  Flags flags;
  CLI::App app("Trains a small GPT, or runs a published one.");
  app.require_subcommand(1)->fallthrough();
  app.add_option("--device", flags.device, "cpu, cuda, cuda:N, remote:HOST:PORT or best");
  app.add_option("--seed", flags.seed, "For the weights, the batches and the sample");
  app.add_option("--count", flags.count, "Tokens to generate (400 after train, else 20)")
      ->check(CLI::NonNegativeNumber);
  app.add_option("--temperature", flags.temperature,
                 "0 takes the likeliest (0.8 after train, else 0)")
      ->check(CLI::NonNegativeNumber);
  CLI::App* learn = app.add_subcommand("train", "Learn a text file, then write more of it");
  learn->add_option("file", flags.path)->required()->check(CLI::ExistingFile);
  learn->add_option("--steps", flags.steps, "Training steps")->check(CLI::PositiveNumber);
  learn->add_flag("--eager", flags.eager, "Run the step op by op, without wick::compile");
  CLI::App* resume = app.add_subcommand("continue", "Continue a text with published weights");
  resume
      ->add_option("folder", flags.path,
                   "With config.json, the safetensors and, for text, the tokenizer")
      ->required();
  CLI::Option* prompt = resume->add_option("--prompt", flags.prompt, "The text to continue");
  resume->add_option("tokens", flags.tokens, "Token ids, in place of text")->excludes(prompt);
  resume->add_option("--logits", flags.logits, "Save the logits for the given tokens (.npy)");
  resume->add_flag("--time", flags.time, "Say how long it took to read the prompt and generate");
  CLI::App* split = app.add_subcommand("tokenize", "Print the token ids of a text file");
  split->add_option("folder", flags.path, "With tokenizer.json, or vocab.json and merges.txt")
      ->required();
  split->add_option("file", flags.text_file)->required();
  CLI11_PARSE(app, argc, argv);

  manual_seed(flags.seed);
  const DeviceGuard guard(Device::parse(flags.device));
  if (learn->parsed()) {
    train(flags);
  } else if (split->parsed()) {
    tokenize(flags);
  } else if (prompt->count() > 0) {
    continue_text(flags);
  } else if (!flags.tokens.empty()) {
    continue_tokens(flags);
  } else {
    throw ValueError("there is nothing to continue. Give --prompt TEXT, or some token ids.");
  }
} catch (const std::exception& error) {
  std::cerr << "gpt: " << error.what() << '\n';
  return 1;
}
