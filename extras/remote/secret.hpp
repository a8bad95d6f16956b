// The secret that a server and its clients share, and where it is kept.
#pragma once

#include <functional>
#include <string>

namespace wick::remote {

// Returns the first that is set of `given`, WICK_TOKEN and the token file's first line. Throws if
// there is no secret, if it is too short, or if other users can access the file.
std::string find_secret(const std::string& given);

// As find_secret, but if there is no secret, this writes a random one to the file and logs that.
std::string find_or_make_secret(const std::string& given,
                                const std::function<void(const std::string&)>& log);

}  // namespace wick::remote
