# Debian's zsh looks for a package's completions in a folder of its own, and its man pages are compressed.
set(share ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX}/share)
# A build may have neither.
if(EXISTS ${share}/man/man1/supervise.1)
  file(RENAME ${share}/zsh/site-functions ${share}/zsh/vendor-completions)
  execute_process(COMMAND gzip -9n ${share}/man/man1/supervise.1 COMMAND_ERROR_IS_FATAL ANY)
endif()
