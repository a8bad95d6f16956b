remote_public = include_directories('include')
public_headers += remote_public

has_asio = cpp.has_header('asio/ssl.hpp', required: get_option('remote'))
openssl = dependency('openssl', version: '>=3.0', required: get_option('remote'),
                     include_type: 'system')
server_cli = dependency('CLI11', required: get_option('remote'), include_type: 'system')
has_remote = has_asio and openssl.found() and server_cli.found()
summary('Remote', has_remote ? 'yes' : 'no: it needs the option remote, Asio, OpenSSL and CLI11')

if not has_remote
  parts += static_library('wick-remote', 'absent.cpp',
                          include_directories: remote_public, dependencies: compile_dep)
  subdir_done()
endif

# The tests and the benchmark also reach under the public header.
#
# Left to itself, Asio picks its allocator by which header a file includes first, and then one file
# may free what another allocated differently.
remote_dep = declare_dependency(include_directories: [remote_public, '.'],
                                compile_args: '-DASIO_HAS_STD_ALIGNED_ALLOC',
                                dependencies: [compile_dep, openssl, threads])
links += openssl
parts += static_library('wick-remote',
  'channel.cpp', 'client.cpp', 'interpreter.cpp', 'secret.cpp', 'server.cpp',
  'tenant.cpp', 'tls.cpp', 'wire.cpp', dependencies: remote_dep)

# The server is made of the parts so far. It runs instructions, so it needs no tensors, tape or ops.
wick_server = executable('wick-server', 'main.cpp', link_with: parts,
                         dependencies: [remote_dep, server_cli, links], install: true)
