//go:build !amd64

package cpukernels

func vectorSets() []*kernelSet { return nil }
