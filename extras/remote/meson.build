remote_public = include_directories('include')
public_headers += remote_public

# Asio is header-only, and Debian gives it no pkg-config file, so the preprocessor looks for it.
openssl = dependency('openssl', version: '>=3.0', required: wants_remote,
                     include_type: 'system')
server_cli = dependency('CLI11', required: wants_remote, include_type: 'system')
has_asio = run_command(cpp.cmd_array(), get_option('cpp_args'), '-M', '-x', 'c++', '/dev/null',
                       '-include', 'asio/version.hpp', check: false).returncode() == 0
wants_remote.require(has_asio, error_message: 'Asio\'s headers were not found')
has_remote = has_asio and openssl.found() and server_cli.found()

if not has_remote
  left_out += {'remote': 'the option remote, Asio, OpenSSL and CLI11'}
  parts += {'remote': {'dependencies': compile_dep, 'include_directories': remote_public,
                       'sources': files('absent.cpp')}}
  subdir_done()
endif

# The tests and the benchmark also include the internal headers.
#
# By default Asio picks its allocator according to which header a file includes first, so one file
# could free memory that another allocated differently. The define fixes the choice.
remote_dep = declare_dependency(include_directories: [remote_public, '.'],
                                compile_args: '-DASIO_HAS_STD_ALIGNED_ALLOC',
                                dependencies: [compile_dep, openssl, threads])
links += openssl
server_main = files('main.cpp')
parts += {'remote': {'dependencies': remote_dep, 'cpp_args': at_most_o2, 'sources': files(
  'channel.cpp', 'client.cpp', 'interpreter.cpp', 'secret.cpp', 'server.cpp', 'tenant.cpp',
  'tls.cpp', 'wire.cpp')}}
