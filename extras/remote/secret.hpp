// The secret that a server and its clients share, and where it is kept.
#pragma once

#include <functional>
#include <string>

namespace wick::remote {

// The first of `given`, WICK_TOKEN and the contents of the secret's file. Throws if there is none,
// if it is short, or if other users can read the file.
std::string find_secret(const std::string& given);

// The same, but where there is none it makes the file, and tells `log` so.
std::string find_or_make_secret(const std::string& given,
                                const std::function<void(const std::string&)>& log);

}  // namespace wick::remote
