# shellcheck shell=bash
# To be sourced before a build with CUDA. cudarc panics on a toolkit that it does not list, although 13.0's bindings fit every 13.x.
if [[ $("${NVCC:-nvcc}" --version) =~ release\ 13\. ]]; then
  export CUDARC_CUDA_VERSION=${CUDARC_CUDA_VERSION:-13000}
fi
