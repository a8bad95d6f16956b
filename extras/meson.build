# An extra that is left out still has its headers, and functions that say what is missing. So every
# program builds against every Wick.
#
# A program that is linked statically takes only the parts that it calls, and so loads only their
# libraries. That is why a library which some of an extra's users do not need gets a part to itself.
foreach extra : ['tables', 'images', 'plots', 'archives', 'remote', 'distributed']
  subdir(extra)
endforeach
