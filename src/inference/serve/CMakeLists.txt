find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
braid_folder(serve USES generate launch)
target_include_directories(braid_serve SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
# With the library's own 5, a burst of clients would wait seconds for TCP to try again.
target_compile_definitions(braid_serve PRIVATE CPPHTTPLIB_LISTEN_BACKLOG=SOMAXCONN)
# An idle connection wakes this often to see whether the server is stopping. The library's 10 ms would keep a core busy
# with a thousand of them.
target_compile_definitions(braid_serve PRIVATE CPPHTTPLIB_KEEPALIVE_TIMEOUT_CHECK_INTERVAL_USECOND=200000)
