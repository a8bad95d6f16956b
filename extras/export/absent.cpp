// What stands in for export_c in a build without it.
#include <wick/export.hpp>

#include "check.hpp"

void wick::detail::export_list(const std::string&, const ListFunction&,
                               const std::vector<Tensor>&) {
  fail<Error>("this Wick was built without export_c. Build with -Dexport=enabled.");
}
