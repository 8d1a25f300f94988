find_package(OpenSSL REQUIRED COMPONENTS Crypto)
pkg_check_modules(image_formats REQUIRED IMPORTED_TARGET libturbojpeg>=3 libpng libwebpdemux libwebp libexif)
braid_folder(vision USES specs PRIVATE PkgConfig::image_formats OpenSSL::Crypto)
