// Puts the start-up hook back on PYTHONPATH, in each process that preloads this. The agent uses it only for a command
// that is seen to set that variable, as `PYTHONPATH=. python train.py` does.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

__attribute__((constructor)) static void put_hook_first(void) {
  const char* hook = getenv("SUPERVISE_HOOK_PATH");
  const char* path = getenv("PYTHONPATH");
  char* joined = NULL;
  if (hook == NULL || (path != NULL && strncmp(path, hook, strlen(hook)) == 0)) return;
  if (path == NULL || path[0] == '\0') {
    setenv("PYTHONPATH", hook, 1);
  } else if (asprintf(&joined, "%s:%s", hook, path) > 0) {
    setenv("PYTHONPATH", joined, 1);
    free(joined);
  }
}
