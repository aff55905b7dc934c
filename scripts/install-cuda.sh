#!/bin/sh
# Installs NVIDIA's wheels of NVRTC and of the CUDA headers into DIR, and with --cublas that of cuBLAS
# (600 MB). cleave finds them if DIR is .tools/cuda beside the executable, or $CUDA_HOME.
#
# CUDA 12 runs on the drivers of 12 and of 13.
set -eu

wheels="nvidia-cuda-nvrtc-cu12==12.9.86 nvidia-cuda-runtime-cu12==12.9.79"
if [ "${1:-}" = --cublas ]; then
	wheels="$wheels nvidia-cublas-cu12==12.9.1.4"
	shift
fi
if [ $# -ne 1 ]; then
	echo "usage: $0 [--cublas] DIR" >&2
	exit 2
fi

mkdir -p "$1/nvidia"
for wheel in $wheels; do
	[ -e "$1/$wheel.installed" ] && continue
	work=$(mktemp -d "$1/download.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	"${PYTHON:-python3}" -m pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: --dest "$work" "$wheel"
	"${PYTHON:-python3}" -m zipfile --extract "$work"/*.whl "$work"
	for folder in "$work"/nvidia/*/; do
		rm -rf "$1/nvidia/$(basename "$folder")"
		mv "$folder" "$1/nvidia/"
	done
	rm -rf "$work"
	touch "$1/$wheel.installed"
done
