# What `meson install` gives besides the library and wick-server: headers, and two ways to find them.
foreach folder : ['.', 'core', 'compile', 'compile/freeze', 'tensor', 'autograd', 'nn', 'optim',
                  'data', 'extras/tables', 'extras/images', 'extras/plots', 'extras/archives',
                  'extras/remote', 'extras/distributed', 'extras/export']
  install_subdir('..' / folder / 'include/wick', install_dir: get_option('includedir'))
endforeach

# Given the library itself, Meson would also list Eigen and nlohmann/json, which users do not need.
# A program links Wick's own dependencies only if there is no shared library to do so.
import('pkgconfig').generate(
  name: 'wick',
  description: 'A small PyTorch-style deep learning framework',
  libraries: ['-L${libdir}', '-lwick'] + static_link_args + (is_static ? links : []),
  libraries_private: is_static ? [] : links,
  extra_cflags: '-std=c++20')

foreach name : ['WickConfig.cmake', 'WickConfigVersion.cmake']
  configure_file(input: name + '.in', output: name,
                 configuration: {'VERSION': meson.project_version()},
                 install_dir: get_option('libdir') / 'cmake/Wick')
endforeach
