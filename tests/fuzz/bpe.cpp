// Fuzzes the gpt example's tokenizer. An input is vocab.json, merges.txt and a text, with the byte
// 1 between them. A text that encodes must decode to itself.
#include "bpe.hpp"

#include "fuzz.hpp"

using namespace wick;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  std::istringstream input(std::string(bytes, bytes + size));
  std::string vocabulary;
  std::string merges;
  std::string text;
  for (std::string* part : {&vocabulary, &merges, &text}) std::getline(input, *part, '\1');

  const auto round_trip = [&](const std::string& vocab_path, const std::string& merges_path) {
    const gpt::Tokenizer tokenizer(vocab_path, merges_path);
    std::string unprinted;
    std::string printed;
    try {
      for (const int64_t id : tokenizer.encode(text)) {
        printed += gpt::take_characters(unprinted += tokenizer.decode(id));
      }
      fuzz::require(printed == text);
    } catch (const ValueError&) {
      // the text is not UTF-8, or has a byte that the vocabulary lacks
    }
  };
  // `feed` has one file for each type of reader, so these two are different files.
  return fuzz::feed(bytes, vocabulary.size(), [&](const std::string& vocab_path) {
    fuzz::feed(reinterpret_cast<const uint8_t*>(merges.data()), merges.size(),
               [&](const std::string& merges_path) { round_trip(vocab_path, merges_path); });
  });
}
