package cleave

import (
	"cmp"
	"context"
	"fmt"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files"
	"github.com/cleave/cleave/internal/files/export"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/job/rank"
	"github.com/cleave/cleave/internal/job/topology"
	"github.com/cleave/cleave/internal/run/calibrate"
)

// Quantize writes a model and its tokenizer to dir as a compressed-tensors checkpoint, which
// transformers loads too. Options.DType is "int8" or, by default, "int4". The folder has to be
// missing or empty, and stays so unless the whole checkpoint is written.
func Quantize(ctx context.Context, model, dir string, options Options) error {
	return quantize(ctx, files.Quantization{Model: model, To: dir}, options)
}

// QuantizeCalibrated is Quantize with codes that keep each layer's results close on a text, and on passages that the
// model writes. That takes minutes, and loses much less. In int4, the groups have 32 inputs by default.
// The text should have thousands of tokens, of which the first 16,384 are used.
func QuantizeCalibrated(ctx context.Context, model, dir, text string, options Options) error {
	start := func(model *weights.Model, pool *cpukernels.Pool, text export.Text, prepared func(float64)) (export.Calibration, error) {
		machine, err := topology.Read()
		if err != nil {
			return nil, err
		}
		free, _ := machine.FreeMemory(-1)
		return calibrate.Start(ctx, calibrate.Job{Model: model, Pool: pool, Text: text, FreeMemory: free, Progress: prepared, Warn: options.warn})
	}
	return quantize(ctx, files.Quantization{Model: model, To: dir, Text: text, Calibrate: start}, options)
}

func quantize(ctx context.Context, q files.Quantization, options Options) error {
	precision, err := options.check()
	if err != nil {
		return err
	}
	switch {
	case q.To == "":
		return fmt.Errorf("%w: the output folder has no name", ErrInvalidOption)
	case options.RandomWeights:
		return fmt.Errorf("%w: random weights cannot be written", ErrInvalidOption)
	case precision.ByteCache:
		return fmt.Errorf("%w: a checkpoint does not hold the KV cache's dtype; choose it when running the model", ErrInvalidOption)
	case precision.DType == "auto":
		precision.DType = "int4"
	case precision.DType != "int8" && precision.DType != "int4":
		return fmt.Errorf("%w: dtype %s: want int8 or int4", ErrInvalidOption, precision.DType)
	}
	precision.Calibrated = q.Calibrate != nil
	places, err := rank.Preview(1, options.Threads, rank.DeviceCPU)
	if err != nil {
		return err
	}
	q.Model, q.Tokenizer, q.Precision, q.Progress = cmp.Or(q.Model, DefaultModel), options.Tokenizer, precision, options.progress
	q.Pool = cpukernels.Options{Kernels: options.Kernels, Threads: places[0].Threads, Warn: options.warn}
	return q.Write(ctx)
}
