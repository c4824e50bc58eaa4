/* The two functions of libroctracer64 with which a program starts and stops the first rocprof. */
int roctracer_calls;

void roctracer_start(void) { ++roctracer_calls; }

void roctracer_stop(void) { ++roctracer_calls; }
