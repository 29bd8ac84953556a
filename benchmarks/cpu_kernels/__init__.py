"""Times OpenVINO and bf16 beside the kernels that a CPU serves with."""
