//go:build !amd64 && !arm64

package cpukernels

func vectorSets() []*kernelSet { return nil }
