project('wick', 'cpp',
        version: '0.2.0',
        license: 'MIT',
        meson_version: '>=1.0',
        default_options: ['cpp_std=c++20', 'buildtype=release', 'b_ndebug=if-release',
                          'warning_level=2', 'default_library=static'])

cpp = meson.get_compiler('cpp')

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

eigen = dependency('eigen3', version: '>=3.4', include_type: 'system')
fmt = dependency('fmt', include_type: 'system')
json = dependency('nlohmann_json', include_type: 'system')
threads = dependency('threads')

# Each folder is compiled apart, and sees the headers of only the folders it names. It adds
# itself to `parts`, its public headers to `public_headers`, and what it links to `links`.
parts = []
public_headers = [include_directories('include')]
links = [fmt, threads]

subdir('core')

# These run or rewrite instructions, and never see a Tensor.
subdir('cpu')
subdir('cuda')
subdir('compile')
subdir('remote')

# The front end makes instructions, and never sees a backend. Each of the first three builds on the
# one before it, and the rest on all three.
subdir('tensor')
subdir('autograd')
subdir('ops')
subdir('nn')
subdir('optim')
subdir('data')

subdir('distributed')

libwick = library('wick', link_whole: parts, dependencies: links,
                  version: meson.project_version(), install: true)

# A plug-in that links the static library exports none of its symbols. Else two plug-ins in one host,
# each with its own version of Wick, could end up calling each other's functions.
is_static = get_option('default_library') == 'static'
static_link_args = is_static ? cpp.get_supported_link_arguments('-Wl,--exclude-libs,libwick.a',
                                                                '-Wl,--gc-sections') : []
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
endif
if not wants_tests.disabled()
  subdir('tests')
  subdir('exercises')
endif
