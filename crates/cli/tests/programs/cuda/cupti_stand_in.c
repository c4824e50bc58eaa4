/* CUPTI, as far as the loader can tell: its functions are in the library that this one needs. */
int stand_in_for_cupti;
