/* The machine that the stand-in drivers describe, read afresh on each call from the file named in
 * STANDIN_MACHINE, so that a test can break a GPU while a job runs.
 *
 * Line 0 is the host and each further line a device, in PCI order. A line is tab-separated
 * KEY=VALUE fields. support/gpus.py writes it. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HOST 0

/* NULL if the field is absent. The text lasts until this thread's next call. */
static const char *field(int line, const char *key) {
  static __thread char text[8192];
  FILE *file = fopen(getenv("STANDIN_MACHINE"), "r");
  if (!file) return NULL;
  char *found = text;
  for (int n = 0; n <= line && found; n++) found = fgets(text, sizeof text, file);
  fclose(file);
  size_t length = strlen(key);
  char *rest;
  for (char *item = found ? strtok_r(text, "\t\n", &rest) : NULL; item;
       item = strtok_r(NULL, "\t\n", &rest))
    if (!strncmp(item, key, length) && item[length] == '=') return item + length + 1;
  return NULL;
}

static long long number(int line, const char *key, long long absent) {
  const char *text = field(line, key);
  return text ? atoll(text) : absent;
}

/* Item `index` of a comma-separated list of numbers, or -1. */
static long long item(int line, const char *key, int index) {
  const char *text = field(line, key);
  for (; text && index > 0; index--) text = strchr(text, ',') ? strchr(text, ',') + 1 : NULL;
  return text && *text ? atoll(text) : -1;
}

/* Entry `index` of the host's list of lines, not counting GPUs that a devices cgroup denies. */
static int permitted(const char *list, int index) {
  for (int n = 0, line; (line = item(HOST, list, n)) > 0; n++) {
    char node[40];
    snprintf(node, sizeof node, "/dev/nvidia%lld", number(line, "minor", -1));
    int descriptor = open(node, O_RDONLY), denied = descriptor < 0 && errno == EPERM;
    if (descriptor >= 0) close(descriptor);
    if (!denied && !index--) return line;
  }
  return 0;
}

/* A fault is `crash`, `hang`, or the status to return. */
static int fault(int line, const char *key) {
  const char *text = field(line, key);
  if (text && !strcmp(text, "crash")) raise(SIGKILL);
  while (text && !strcmp(text, "hang")) pause();
  return text ? atoi(text) : 0;
}

static void uuid_bytes(int line, unsigned char *bytes) {
  const char *text = field(line, "uuid") + strlen("GPU-");
  for (int n = 0; n < 16; n++, text += 2) {
    if (*text == '-') text++;
    sscanf(text, "%2hhx", bytes + n);
  }
}
