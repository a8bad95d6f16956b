project('wick', 'cpp',
        version: '0.2.0',
        license: 'MIT',
        meson_version: '>=1.0',
        default_options: ['cpp_std=c++20', 'buildtype=release', 'b_ndebug=if-release',
                          'warning_level=2', 'default_library=static',
                          'unity=on', 'unity_size=100'])

cpp = meson.get_compiler('cpp')
fs = import('fs')

# The CUDA backend, remote devices and data-parallel training are for Linux alone.
is_linux = host_machine.system() == 'linux'
is_windows = host_machine.system() == 'windows'
needs_linux = {'error_message': 'it is only for Linux'}
wants_cuda = get_option('cuda').require(is_linux, kwargs: needs_linux)
wants_remote = get_option('remote').require(is_linux, kwargs: needs_linux)
wants_distributed = get_option('distributed').require(is_linux, kwargs: needs_linux)

# libc++ before version 20 has std::jthread, but hides it.
if cpp.get_define('_LIBCPP_VERSION', prefix: '#include <version>') != ''
  add_project_arguments('-D_LIBCPP_ENABLE_EXPERIMENTAL', language: 'cpp')
endif

# Windows aligns a stack to only 16 bytes, and GCC stores wider vectors there as if they were aligned
# (GCC bug 54412). And a plain object file there has too few sections for a unity build.
if is_windows and cpp.get_id() == 'gcc'
  add_project_arguments('-Wa,-muse-unaligned-vector-move', '-Wa,-mbig-obj', language: 'cpp')
endif

# GCC 12 sees an overlap in every `"text" + std::string` (GCC bug 105329).
if cpp.get_id() == 'gcc' and cpp.version().version_compare('<13')
  add_project_arguments('-Wno-restrict', language: 'cpp')
endif

# The std::stable_sort of GCC 12's library calls a function that Clang reports as deprecated.
if cpp.get_id() == 'clang' and cpp.get_define('_GLIBCXX_RELEASE', prefix: '#include <version>') == '12'
  add_project_arguments('-Wno-deprecated-declarations', language: 'cpp')
endif

# Lets the compiler inline the library's own functions, though they could go in a shared library.
add_project_arguments(cpp.get_supported_arguments('-fno-semantic-interposition'), language: 'cpp')

# With each function in a section of its own, the linker can drop those that a program never calls.
add_project_arguments(cpp.get_supported_arguments('-ffunction-sections'), language: 'cpp')

# -O3 pays in the CPU's kernels, and in the parts that every small op passes through. The other parts
# ask for less, which compiles faster: -O2, or -O1 if they mostly wait for a disk.
optimization = get_option('optimization')
at_most_o2 = optimization == '3' ? ['-O2'] : []
at_most_o1 = optimization in ['2', '3'] ? ['-O1'] : []

# A subproject's default options are passed over for its parent's.
as_one_file = meson.is_subproject() ? ['unity=on', 'unity_size=100'] : []

coverage = get_option('fuzz') ? ['-fsanitize=fuzzer-no-link'] : []

eigen = dependency('eigen3', version: '>=3.4', include_type: 'system')
fmt = dependency('fmt', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')
zlib = dependency('zlib', include_type: 'system')
threads = dependency('threads')

# Each folder adds an entry to `parts`: its sources, and the folders whose headers it may include.
# It adds its public headers to `public_headers`, and what it links to `links`.
#
# A check for an optional package must not use has_header(). Meson remembers that answer even when
# it is no, and would go on leaving the part out after the package was installed.
parts = {}
public_headers = [include_directories('include')]
links = [fmt, zlib, threads]
left_out = {}  # what this build lacks, and what it would take

subdir('core')

# These run or rewrite instructions, and never see a Tensor.
subdir('cpu')
subdir('cuda')
subdir('compile')

# The front end makes instructions, and never sees a backend. Each of the first three builds on the
# one before it, the next two on all three, and `optim` on all five.
subdir('tensor')
subdir('autograd')
subdir('ops')
subdir('nn')
subdir('data')
subdir('optim')

# `freeze` joins the front end to compile's plans and the CPU's kernels.
subdir('compile/freeze')

# No folder above can include an extra, since none is given its headers.
subdir('extras')

# Most of the time to compile a short file goes on the headers and templates that its neighbours
# use too. So each part is compiled as one file that includes all its sources: a *unity build*.
# Editors and clang-tidy want a command for each source, and find it in a twin that is never built.
built = {}
foreach name, part : parts
  settings = part + {'cpp_args': [part.get('cpp_args', []), coverage],
                     'implicit_include_directories': false}
  built += {name: static_library('wick-' + name, kwargs: settings, override_options: as_one_file)}
  static_library('for-editors-' + name, kwargs: settings, override_options: 'unity=off',
                 build_by_default: false)
endforeach

whole = [every_isa_target]
foreach name, library : built
  whole += library
endforeach
# Backends, workers and each thread's caches last as long as the process. So code that holds Wick must
# stay loaded too: unloading a plug-in would leak them, and leave threads to end in code that is gone.
stay_loaded = cpp.get_supported_link_arguments('-Wl,-z,nodelete')
libwick = library('wick', link_whole: whole, dependencies: links, link_args: stay_loaded,
                  version: meson.project_version(), install: true)

# The server runs instructions, so it needs no tensors, tape or ops.
if has_remote
  wick_server = executable('wick-server', server_main, cpp_args: at_most_o1, install: true,
    link_with: [built['remote'], built['compile'], built['cuda'], built['cpu'], every_isa_target,
                built['core'], built['device-names'], built['system']],
    dependencies: [remote_dep, server_cli, links], override_options: 'unity=off')
endif

# A plug-in that links the static library exports none of its symbols. Else two plug-ins in one host,
# each with its own version of Wick, could end up calling each other's functions.
is_static = get_option('default_library') == 'static'
static_link_args = []
if is_static
  static_link_args = stay_loaded + cpp.get_supported_link_arguments(
    '-Wl,--exclude-libs,libwick.a', '-Wl,--gc-sections')
endif
wick_dep = declare_dependency(link_with: libwick, link_args: static_link_args,
                              include_directories: public_headers)
meson.override_dependency('wick', wick_dep)
subdir('package')

# A project that uses Wick as a subproject wants the library alone, unless it says otherwise.
wants_examples = get_option('examples').disable_auto_if(meson.is_subproject())
wants_tests = get_option('tests').disable_auto_if(meson.is_subproject())

cli11 = dependency('CLI11', required: wants_examples, include_type: 'system')
if cli11.found()
  subdir('examples')
  subdir('bench')
else
  left_out += {'examples': 'the option examples, and CLI11'}
endif
if not wants_tests.disabled()
  subdir('tests')
  subdir('learn')
endif

# `./run test` ends with these lines.
lines = []
foreach part, want : left_out
  summary(part, 'it needs ' + want, section: 'Left out')
  lines += 'Left out: @0@ (it needs @1@)'.format(part, want)
endforeach
configure_file(output: 'left_out.txt', capture: true,
               command: ['printf', '%s\\n', lines == [] ? 'Nothing was left out of this build.' : lines])
