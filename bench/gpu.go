package bench

import (
	"cmp"
	"runtime"

	"github.com/cleave/cleave/internal/run/cuda"
)

// gpuLimits measures rank 0's GPU. It has no arithmetic peak, as that depends on what cuBLAS does.
type gpuLimits struct{}

func (gpuLimits) peak() float64 { return 0 }
func (gpuLimits) close()        {}

func (gpuLimits) bandwidth() (float64, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	gpu, err := cuda.Open(0)
	if err != nil {
		return 0, err
	}
	rate, err := gpu.Bandwidth(probeTime)
	return rate, cmp.Or(err, gpu.Close())
}
