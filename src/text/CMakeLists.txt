pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
braid_folder(text USES base PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc)

# Jinja's filters, methods and tests have the same names, so its files compile apart.
file(GLOB_RECURSE jinja CONFIGURE_DEPENDS jinja/*.cpp)
set_source_files_properties(${jinja} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
