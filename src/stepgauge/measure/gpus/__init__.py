"""NVIDIA GPUs, through NVML or `nvidia-smi`, without starting CUDA."""
