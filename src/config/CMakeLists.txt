find_package(yaml-cpp 0.8 REQUIRED)
braid_folder(config USES core PRIVATE yaml-cpp::yaml-cpp)
