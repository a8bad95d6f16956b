// GPT-2's tokenizer: byte-level byte-pair encoding, or BPE (Sennrich and others, 2016).
//
// With a token for each byte, any text can be written, but it takes many tokens. With a token for
// each word, text is short, but a new word cannot be written at all. BPE starts from the 256 bytes.
// Training finds the most frequent pair of adjacent tokens in a corpus, merges that pair into a new
// token, and repeats, 50,000 times for GPT-2. So a common word ends up as one token, and a rare
// word as a few.
//
// merges.txt lists those pairs in the order that they were learned, and vocab.json numbers the
// tokens. To encode, cut the text into words, and replay the merges on each, the earliest first:
//
//   merges.txt        "lower"
//                     l  o  w  e  r
//   e r               l  o  w  er
//   o w               l  ow  er
//   l ow              low  er            No line joins "low" and "er", so these are the tokens.
//
// To decode, concatenate the tokens' bytes.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <queue>
#include <sstream>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "text.hpp"

namespace gpt {

// Both files write each byte as a printable character, so that a space can separate two tokens. A
// byte that is printable in Latin-1 stands for itself, and the other 68 bytes take U+0100 onwards,
// in order. That makes the space Ġ and the newline Ċ. The result maps each such character, in
// UTF-8, to its byte.
inline std::unordered_map<std::string, char> byte_spellings() {
  std::unordered_map<std::string, char> bytes;
  for (int byte = 0, spare = 0x100; byte < 256; ++byte) {
    const bool is_visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int code = is_visible ? byte : spare++;
    const std::string spelling =
        code < 0x80 ? std::string{char(code)}
                    : std::string{char(0xC0 | code >> 6), char(0x80 | (code & 0x3F))};
    bytes[spelling] = char(byte);
  }
  return bytes;
}

// Pre-tokenization: splits valid UTF-8 into words. No merge crosses a word boundary, or the
// vocabulary would be spent on "dog.", "dog!" and "dog?". A word keeps the one space before it:
//
//   "I'll pay  $20"    I | 'll | ␣pay | ␣ | ␣$ | 20
inline std::vector<std::string_view> split_words(std::string_view text) {
  // White space is spelt out because PCRE2's \s also takes U+180E, which Unicode's does not.
  static constexpr std::string_view kWord = R"(
      's | 't | 're | 've | 'm | 'll | 'd
    | [ ]? \p{L}+                                # letters, of any script
    | [ ]? \p{N}+                                # digits
    | [ ]? [^\t-\r\x85\p{Z}\p{L}\p{N}]+          # punctuation and symbols
    | [\t-\r\x85\p{Z}]+ (?![^\t-\r\x85\p{Z}])    # white space, less the last one before a word
    | [\t-\r\x85\p{Z}]
  )";
  const auto bytes_of = [](std::string_view x) { return reinterpret_cast<PCRE2_SPTR>(x.data()); };
  static const pcre2_code* const pattern = [&] {
    int error = 0;
    size_t where = 0;
    return pcre2_compile(bytes_of(kWord), kWord.size(), PCRE2_UTF | PCRE2_EXTENDED, &error, &where,
                         nullptr);
  }();
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);

  std::vector<std::string_view> words;
  while (!text.empty()) {
    // Without NO_UTF_CHECK, PCRE2 would validate all the remaining text again for each word.
    const int result = pcre2_match(pattern, bytes_of(text), text.size(), 0,
                                   PCRE2_ANCHORED | PCRE2_NO_UTF_CHECK, match.get(), nullptr);
    if (result < 0) throw wick::Error("PCRE2 failed, with error " + std::to_string(result) + ".");
    words.push_back(text.substr(0, pcre2_get_ovector_pointer(match.get())[1]));
    text.remove_prefix(words.back().size());
  }
  return words;
}

class Tokenizer {
 public:
  // The special token that separated documents in training. No merge produces it.
  static constexpr std::string_view kEndOfText = "<|endoftext|>";

  Tokenizer(const std::string& vocab_path, const std::string& merges_path) {
    read_vocabulary(vocab_path, parse(vocab_path));
    std::istringstream text(read_file(merges_path));
    std::vector<std::string> lines;
    for (std::string line; std::getline(text, line);) lines.push_back(line);
    read_merges(merges_path, lines);
  }

  // Loads a tokenizer.json, which holds both the vocabulary and the merges. Each merge there is
  // either a line as in merges.txt, or a list of its two tokens.
  explicit Tokenizer(const std::string& path) try {
    nlohmann::json json = parse(path);
    nlohmann::json& words = json["pre_tokenizer"];
    if (json["model"]["type"] != "BPE" || !json["normalizer"].is_null() ||
        words["type"] != "ByteLevel" || words["add_prefix_space"] == true ||
        words["use_regex"] == false) {
      throw wick::FileError(path +
                            ": this is not GPT-2's kind of tokenizer, a plain byte-level BPE.");
    }
    for (const auto& added : json["added_tokens"]) {
      if (added.at("content") == kEndOfText)
        json["model"]["vocab"][std::string(kEndOfText)] = added.at("id");
    }
    read_vocabulary(path, json["model"]["vocab"]);
    std::vector<std::string> lines;
    for (const auto& merge : json["model"]["merges"]) {
      lines.push_back(merge.is_array()
                          ? merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>()
                          : merge.get<std::string>());
    }
    read_merges(path, lines);
  } catch (const nlohmann::json::exception& error) {
    throw wick::FileError(path + ": it is not valid JSON, or not a tokenizer: " + error.what());
  }

  // Each occurrence of kEndOfText in the text becomes that one token, as in `transformers`.
  std::vector<int64_t> encode(std::string_view text) const {
    require_utf8(text);
    const int64_t separator = id_of(kEndOfText);
    std::vector<int64_t> ids;
    while (true) {
      const size_t end = separator == kNone ? std::string_view::npos : text.find(kEndOfText);
      for (const std::string_view word : split_words(text.substr(0, end))) encode_word(word, ids);
      if (end == std::string_view::npos) return ids;
      ids.push_back(separator);
      text.remove_prefix(end + kEndOfText.size());
    }
  }

  // A token's bytes, which may be only part of a character (text.hpp). A model may have more logits
  // than the vocabulary has tokens, so an unknown id decodes to kReplacement.
  std::string_view decode(int64_t id) const {
    const auto found = tokens_.find(id);
    return found == tokens_.end() ? kReplacement : found->second;
  }

  int64_t largest_id() const { return tokens_.rbegin()->first; }

 private:
  static constexpr int64_t kNone = -1;

  struct Merge {
    int64_t rank;  // its line in merges.txt
    int64_t result;
  };

  // The obvious algorithm searches the word for the pair whose merge was learned earliest, merges
  // it, and searches again. That is O(n^2) for n bytes, and a "word" may be a page of Chinese. But
  // a merge creates only two new pairs, one on each side. So the tokens are kept in a linked list,
  // and the candidate pairs in a heap, which takes O(n log n).
  void encode_word(std::string_view word, std::vector<int64_t>& ids) const {
    struct Link {
      int64_t id, previous, next;
    };
    const int64_t end = std::ssize(word);
    std::vector<Link> list;
    for (int64_t i = 0; i < end; ++i) {
      list.push_back({id_of(word.substr(i, 1)), i - 1, i + 1});
      if (list[i].id != kNone) continue;
      throw wick::ValueError("the vocabulary has no token for the byte " +
                             std::to_string(static_cast<unsigned char>(word[i])) + ".");
    }

    // The merge of the token at i with the next one, if there is such a merge.
    const auto merge_at = [&](int64_t i) -> const Merge* {
      if (i < 0 || list[i].next == end) return nullptr;
      const auto found = merges_.find({list[i].id, list[list[i].next].id});
      return found == merges_.end() ? nullptr : &found->second;
    };
    using Pair = std::pair<int64_t, int64_t>;  // rank and position: the leftmost wins a tie
    std::priority_queue<Pair, std::vector<Pair>, std::greater<>> heap;
    const auto offer = [&](int64_t i) {
      if (const Merge* merge = merge_at(i)) heap.emplace(merge->rank, i);
    };
    for (int64_t i = 0; i < end; ++i) offer(i);

    while (!heap.empty()) {
      const auto [rank, i] = heap.top();
      heap.pop();
      // An entry can go stale: in "l o w", once "o w" has merged, there is no pair "l o".
      const Merge* merge = merge_at(i);
      if (merge == nullptr || merge->rank != rank) continue;
      Link& right = list[list[i].next];
      right.id = kNone;
      list[i].id = merge->result;
      list[i].next = right.next;
      if (right.next != end) list[right.next].previous = i;
      offer(list[i].previous);
      offer(i);
    }
    for (int64_t i = 0; i != end; i = list[i].next) ids.push_back(list[i].id);
  }

  int64_t id_of(std::string_view bytes) const {
    const auto found = ids_.find(std::string(bytes));
    return found == ids_.end() ? kNone : found->second;
  }

  // The bytes of a token, from its spelling in the files. Other characters stand for themselves.
  static std::string unspell(std::string_view spelling) {
    static const auto kBytes = byte_spellings();
    std::string bytes;
    while (!spelling.empty()) {
      const std::string character(spelling.substr(0, Character(spelling).has));
      const auto found = kBytes.find(character);
      bytes += found == kBytes.end() ? character : std::string{found->second};
      spelling.remove_prefix(character.size());
    }
    return bytes;
  }

  static nlohmann::json parse(const std::string& path) {
    return nlohmann::json::parse(read_file(path), nullptr, /*allow_exceptions=*/false);
  }

  void read_vocabulary(const std::string& path, const nlohmann::json& json) {
    const auto refusal = [&](const std::string& why) { return wick::FileError(path + ": " + why); };
    if (!json.is_object() || json.empty()) throw refusal("it is not valid JSON, or has no tokens.");
    for (const auto& [spelling, id] : json.items()) {
      if (!id.is_number_unsigned() || id.get<uint64_t>() > INT32_MAX) {
        throw refusal("the id of \"" + spelling + "\" must be a whole number from 0 to 2^31 - 1.");
      }
      const auto [token, is_new] = tokens_.emplace(id.get<int64_t>(), unspell(spelling));
      if (!is_new) throw refusal("two tokens have the id " + id.dump() + ".");
      ids_[token->second] = token->first;
    }
  }

  void read_merges(const std::string& path, const std::vector<std::string>& lines) {
    std::unordered_set<int64_t> made;
    for (int64_t number = 1; number <= std::ssize(lines); ++number) {
      std::string line = lines[number - 1];
      const auto refusal = [&](const char* why) {
        return wick::FileError(path + ": line " + std::to_string(number) + why);
      };
      if (number == 1 && line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);  // a byte order mark
      if (line.ends_with('\r')) line.pop_back();
      if (line.empty() || (number == 1 && line.starts_with("#version"))) continue;
      if (std::ranges::count(line, ' ') != 1) throw refusal(" must be two tokens and one space.");
      const std::string left = unspell(line.substr(0, line.find(' ')));
      const std::string right = unspell(line.substr(line.find(' ') + 1));
      const int64_t result = id_of(left + right);
      if (id_of(left) == kNone || id_of(right) == kNone || result == kNone) {
        throw refusal(" joins or makes a token that is not in the vocabulary.");
      }
      merges_[{id_of(left), id_of(right)}] = {number, result};
      made.insert(result);
    }

    // A truncated merges file would still encode any text, but into tokens that the model does not
    // expect. It shows up as a token that no merge produces, though it is two tokens joined.
    constexpr size_t kLongestChecked = 256;
    for (const auto& [id, bytes] : tokens_) {
      if (made.contains(id) || bytes.size() > kLongestChecked) continue;
      for (size_t cut = 1; cut < bytes.size(); ++cut) {
        if (id_of(bytes.substr(0, cut)) == kNone || id_of(bytes.substr(cut)) == kNone) continue;
        throw wick::FileError(path + ": no line makes token " + std::to_string(id) +
                              ", so the file is cut off, or is for another vocabulary.");
      }
    }
  }

  std::map<int64_t, std::string> tokens_;  // the bytes of each id
  std::unordered_map<std::string, int64_t> ids_;
  std::map<std::pair<int64_t, int64_t>, Merge> merges_;
};

}  // namespace gpt
