/* Answers the questions that scopewise asks of the driver and of TensorRT, as the variables say. */
#include <stdio.h>
#include <stdlib.h>

static int number(const char *variable) { return atoi(getenv(variable)); }

int cuInit(unsigned flags) { return number("FAKE_STATUS"); }
int cuGetErrorName(int status, const char **name) { *name = "CUDA_ERROR_NO_DEVICE"; return 0; }
int cuDriverGetVersion(int *version) { *version = number("FAKE_CUDA"); return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }

int cuDeviceGetName(char *name, int length, int device) {
    snprintf(name, length, "%s", getenv("FAKE_NAME"));
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int device) {
    int capability = number("FAKE_CAPABILITY");
    *value = attribute == 75 ? capability / 10 : capability % 10;
    return attribute != 75 && attribute != 76;
}

int getInferLibVersion(void) { return number("FAKE_TENSORRT"); }
