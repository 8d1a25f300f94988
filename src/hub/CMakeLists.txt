find_package(CURL REQUIRED)
braid_folder(hub USES core PRIVATE CURL::libcurl)
