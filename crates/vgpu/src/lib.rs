//! A virtual GPU beneath the ROCm runtime, at the kernel driver's interface.
