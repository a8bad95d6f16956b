# An extra that is disabled still has its headers, and stubs that throw an error naming what is
# missing. So every program compiles and links against every build of Wick.
#
# A statically linked program takes only the parts that it calls, and so loads only the libraries
# that those parts need. That is why code with a dependency that some of an extra's users can do
# without, such as libzip, is a separate part.
foreach extra : ['tables', 'images', 'plots', 'archives', 'remote', 'distributed', 'export']
  subdir(extra)
endforeach
