// Package deepspeed reads what a DeepSpeed JSON config says about inference.
package deepspeed

import (
	"cmp"
	"fmt"
	"math"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/internal/files/textfile"
	"github.com/cleave/cleave/internal/files/weights"
)

// A Config has a zero for whatever the file leaves open.
type Config struct {
	DType     string
	GroupSize int
	Symmetric bool
	Ranks     int
	// MaxTokens counts the prompt and the output.
	MaxTokens int
	// Unused are the keys that do not apply, sorted. A section with no key that does is named once.
	Unused []string
}

const quantization = "weight_quantization.quantized_initialization"

// Read reads a config for training or for init_inference.
func Read(path string) (Config, error) {
	const maxSize = 1 << 20
	data, err := textfile.Read(path, maxSize)
	if err != nil {
		return Config{}, err
	}
	c, err := parse(data)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

func parse(data []byte) (Config, error) {
	root, err := parseObject(data)
	if err != nil {
		return Config{}, err
	}
	f := &file{root: root, used: map[string]bool{}}
	c := Config{DType: f.dtype(), Ranks: f.ranks()}
	f.quantization(&c)
	c.MaxTokens = f.integer(1, math.MaxInt32, "max_out_tokens", "max_tokens")
	f.boolean("replace_with_kernel_inject", "kernel_inject") // fused kernels and automatic cuts are both always on
	f.refuseIfSet("checkpoint", "name the model's folder in its place")
	f.refuseIfSet("weight_quantization.post_init_quant", "use quantized_initialization")
	if f.err != nil {
		return Config{}, f.err
	}
	c.Unused = f.unused("", root)
	return c, nil
}

func (f *file) dtype() string {
	var half, halfKey string
	for _, section := range []struct {
		dtype string
		keys  []string
	}{{"bf16", []string{"bf16.enabled", "bfloat16.enabled"}}, {"fp16", []string{"fp16.enabled"}}} {
		if enabled, _ := f.boolean(section.keys...); enabled && half != "" {
			f.failf("bf16.enabled and fp16.enabled are both true")
		} else if enabled {
			half, halfKey = section.dtype, section.keys[0]
		}
	}
	_, value := f.get("dtype")
	if value == nil {
		return half
	}
	precision, err := weights.NewPrecision(fmt.Sprint(value), 0, false)
	if err != nil {
		f.refuse("dtype", value, "want fp32, bf16, fp16, int8 or int4")
	} else if dtype := precision.DType; half != "" && dtype != half && dtype != "int8" && dtype != "int4" {
		f.failf("dtype is %v, but %s is true", value, halfKey)
	}
	return precision.DType
}

func (f *file) ranks() int {
	sizes := []string{"tensor_parallel.tp_size", "tp.tp_size", "mp_size"}
	if enabled, set := f.boolean("tensor_parallel.enabled", "tp.enabled"); set && !enabled {
		return 1
	}
	return f.integer(1, autotp.MaxRanks, sizes...)
}

func (f *file) quantization(c *Config) {
	bits := f.choice(quantization+".num_bits", "want 4 or 8", 4, 8)
	c.GroupSize = f.choice(quantization+".group_size", "want 32, 64 or 128", 32, 64, 128)
	dimension := f.choice(quantization+".group_dim", "want 1: groups lie along the inputs", 1, -1)
	symmetric, set := f.boolean(quantization + ".symmetric")
	c.Symmetric = symmetric
	if bits != 0 {
		c.DType = fmt.Sprint("int", bits)
	} else if (set || cmp.Or(c.GroupSize, dimension) != 0) && c.DType != "int8" && c.DType != "int4" {
		f.failf("%s.num_bits is missing", quantization)
	}
}
