// Does nothing until it is asked to finish.
#include "common.h"

int main(void) {
    ready();
    idle();
    return finish();
}
