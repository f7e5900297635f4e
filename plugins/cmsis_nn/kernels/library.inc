#include "arm_nnfunctions.h"

#ifdef CMSIS_NN_USE_SINGLE_ROUNDING
#error "This model rounds twice: build without CMSIS_NN_USE_SINGLE_ROUNDING"
#endif
