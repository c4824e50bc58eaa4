#include <hsa/hsa.h>
#include <stdio.h>

int main(void) { printf("%d\n", hsa_shut_down() == HSA_STATUS_ERROR_NOT_INITIALIZED); }
