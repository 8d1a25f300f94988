braid_folder(reward USES data)

# The script that calls a user's function travels inside the program.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS host.py)
file(READ host.py script)
file(CONFIGURE OUTPUT host_script.inc CONTENT "R\"script(@script@)script\"" @ONLY)
target_include_directories(braid_reward PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
