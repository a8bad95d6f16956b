images_public = include_directories('include')
public_headers += images_public
images_dep = declare_dependency(include_directories: images_public, dependencies: data_dep)

parts += {'images': {'dependencies': images_dep, 'cpp_args': at_most_o2, 'sources': files(
  'image.cpp', 'image_folder.cpp')}}
parts += {'image-grid': {'dependencies': images_dep, 'cpp_args': at_most_o1,
                         'sources': files('image_grid.cpp')}}

libpng = dependency('libpng', version: '>=1.6.32', required: get_option('images'),
                    include_type: 'system')
libjpeg = dependency('libjpeg', required: get_option('images'), include_type: 'system')
has_images = libpng.found() and libjpeg.found()
if not has_images
  left_out += {'images': 'the option images, libpng and libjpeg'}
endif

codecs = has_images ? [libpng, libjpeg] : []
links += codecs
parts += {'codecs': {'dependencies': [images_dep, codecs], 'cpp_args': at_most_o1,
  'sources': has_images ? files('jpeg.cpp', 'png.cpp') : files('codecs_absent.cpp')}}
