// Package quant reads the matrices of checkpoints that are already quantized: GPTQ, AWQ,
// compressed-tensors, FP8 and MXFP4. In all of them a weight is scale · (code − zero), where a code is
// an integer or a small float.
package quant

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"

	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/jsonfile"
	"github.com/cleave/cleave/models"
)

// A Kind is what a matrix is used for. The formats choose by it what to quantize.
type Kind int

// The kinds.
const (
	Linear Kind = iota
	// Conv1D is a linear layer whose floats are stored [inputs, outputs].
	Conv1D
	Expert
	Router
	Head
	Embedding
)

// A Module is a matrix of Height outputs and Width inputs.
type Module struct {
	// Name lacks the ".weight".
	Name          string
	Kind          Kind
	Height, Width int
	// AfterActivation marks a layer that reads an activation function's result.
	AfterActivation bool
}

// A scheme is what a config says of one matrix.
type scheme struct {
	bits int
	// minifloat marks codes that are E4M3 or E2M1.
	minifloat bool
	// band, unless 0, is the number of outputs that share a stored scale.
	band int
	// group is the number of inputs that share a stored scale, or 0 for all.
	group int
	// grid, if set, is a multiple of group within which the stored scales and zeros repeat.
	grid int
	// shortGrids marks scales that fit cpukernels.Layout.ShortGrids.
	shortGrids bool
	// reordered marks groups whose inputs need not be neighbours.
	reordered bool
	// rescaled marks inputs that are each divided by a number of their own.
	rescaled bool
}

// A method is one checkpoint format.
type method interface {
	// expect returns the scheme that the config gives a module, if any.
	expect(Module) (scheme, bool)
	// open returns nil for a module that is stored as floats.
	open(Module, *reader) *Matrix
}

// A Config is the quantization_config of a config.json.
type Config struct {
	method method
	// Recipe is nil unless cleave wrote the checkpoint.
	Recipe *Recipe
}

// Parse reads a config.json. It returns nil for a model that is not quantized.
func Parse(configJSON []byte) (*Config, error) {
	var file struct {
		ModelType    string           `json:"model_type"`
		Quantization *json.RawMessage `json:"quantization_config"`
		OldName      *json.RawMessage `json:"compression_config"`
		Text         struct {
			Quantization *json.RawMessage `json:"quantization_config"`
		} `json:"text_config"`
	}
	if err := jsonfile.Unmarshal(configJSON, &file); err != nil {
		return nil, err
	}
	section := cmp.Or(file.Quantization, file.OldName, file.Text.Quantization)
	if section == nil {
		return nil, nil
	}
	config, err := parseSection(*section, file.ModelType)
	if err != nil {
		return nil, fmt.Errorf("quantization_config: %w", err)
	}
	return config, nil
}

func parseSection(section []byte, modelType string) (*Config, error) {
	var head struct {
		Method string `json:"quant_method"`
	}
	err := jsonfile.Unmarshal(section, &head)
	if err != nil {
		return nil, err
	}
	config := &Config{}
	switch strings.ToLower(head.Method) {
	case "gptq":
		config.method, err = parseGPTQ(section)
	case "awq":
		config.method, err = parseAWQ(section, modelType)
	case compressedMethod:
		config.method, config.Recipe, err = parseCompressed(section)
	case "fp8":
		config.method, err = parseFP8(section)
	case "mxfp4":
		config.method = mxfp4{}
	default:
		err = refuse("quant_method", head.Method, "gptq, awq, compressed-tensors, fp8 or mxfp4")
	}
	return config, err
}

// Describe returns the matrix that the config promises, filled with noise, or nil for floats.
func (c *Config) Describe(module Module) *Matrix {
	s, ok := c.method.expect(module)
	if !ok {
		return nil
	}
	return noiseMatrix(module, s)
}

// Open returns a module's matrix, or nil if the checkpoint stores it as floats.
func (c *Config) Open(module Module, find func(name string) (checkpoint.Tensor, bool)) (*Matrix, error) {
	r := &reader{module: module, find: find}
	matrix := c.method.open(module, r)
	if matrix == nil || r.err != nil {
		return nil, r.err
	}
	matrix.Tensors = r.used
	return matrix, nil
}

func refuse(key string, value any, want string) error {
	if text, ok := value.(string); ok {
		value = fmt.Sprintf("%.60q", text)
	}
	return fmt.Errorf("%s %v: %w; want %s", key, value, models.ErrUnsupported, want)
}

// newScheme takes a group of -1 to mean all inputs, as every format does.
func newScheme(bitsKey string, bits, group int) (scheme, error) {
	const mostGroup = 1 << 24
	if bits != 4 && bits != 8 {
		return scheme{}, refuse(bitsKey, bits, "4 or 8")
	}
	if group != -1 && (group < 1 || group > mostGroup) {
		return scheme{}, refuse("group_size", group, "a positive number or -1")
	}
	return scheme{bits: bits, group: max(group, 0)}, nil
}

// pattern returns Python's re.match for an expression.
func pattern(expression string) (func(name string) bool, error) {
	compiled, err := regexp2.Compile("^(?:" + expression + ")")
	if err != nil {
		return nil, fmt.Errorf("pattern %.100q: %w", expression, err)
	}
	compiled.MatchTimeout = 100 * time.Millisecond
	gaveUp := false
	return func(name string) bool {
		if gaveUp {
			return false
		}
		matched, err := compiled.MatchString(name)
		gaveUp = err != nil // the tensors' shapes still catch a wrong scheme
		return matched
	}, nil
}
