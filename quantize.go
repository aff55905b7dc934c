package cleave

import (
	"cmp"
	"context"
	"fmt"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files"
	"github.com/cleave/cleave/internal/job/rank"
)

// Quantize writes a model and its tokenizer to dir as a compressed-tensors checkpoint, which
// transformers loads too. Options.DType is "int8" or, by default, "int4". The folder has to be
// missing or empty, and stays so unless the whole checkpoint is written.
func Quantize(ctx context.Context, model, dir string, options Options) error {
	precision, err := options.check()
	if err != nil {
		return err
	}
	switch {
	case dir == "":
		return fmt.Errorf("%w: the output folder has no name", ErrInvalidOption)
	case options.RandomWeights:
		return fmt.Errorf("%w: random weights cannot be written", ErrInvalidOption)
	case precision.DType == "auto":
		precision.DType = "int4"
	case precision.DType != "int8" && precision.DType != "int4":
		return fmt.Errorf("%w: dtype %s: want int8 or int4", ErrInvalidOption, precision.DType)
	}
	places, err := rank.Preview(1, options.Threads, rank.DeviceCPU)
	if err != nil {
		return err
	}
	return files.Quantization{
		Model: cmp.Or(model, DefaultModel), Tokenizer: options.Tokenizer, To: dir, Precision: precision, Progress: options.progress,
		Pool: cpukernels.Options{Kernels: options.Kernels, Threads: places[0].Threads, Warn: options.warn},
	}.Write(ctx)
}
