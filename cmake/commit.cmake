# Run at each build, with SOURCE and OUTPUT. The file changes only when the commit does.
execute_process(COMMAND git --git-dir=${SOURCE}/.git rev-parse --short=12 HEAD
  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit)
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT ${OUTPUT} CONTENT "extern const char* const kBraidCommit = \"${commit}\";\n")
