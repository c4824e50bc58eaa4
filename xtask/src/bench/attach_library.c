// The least that can be loaded into a process.
#include <unistd.h>

void entry(int channel) { close(channel); }
