package weights

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/source"
)

// Precision says how weights and the KV cache are held.
type Precision struct {
	// DType is "auto" or a key of formats.
	DType     string
	GroupSize int
	Symmetric bool
	// Calibrated marks codes that are chosen from activations. int4 then has smaller groups, in short grids.
	Calibrated bool
	// ByteCache gives keys and values 8 bits.
	ByteCache bool
}

var formats = map[string]cpukernels.Format{
	"fp32": cpukernels.F32, "bf16": cpukernels.BF16, "fp16": cpukernels.F16, "int8": cpukernels.Int8, "int4": cpukernels.Int4,
}

// storedOnly names the formats that a model has only by coming in them.
var storedOnly = map[cpukernels.Format]string{cpukernels.FP8: "fp8", cpukernels.FP4: "mxfp4"}

// nested formats stay as they are under int8, which would only be larger, and int4, which would only be worse.
var nested = []cpukernels.Format{cpukernels.Nested4, cpukernels.Nested5, cpukernels.Nested6, cpukernels.Table4}

// spellings are the names that PyTorch and DeepSpeed use.
var spellings = map[string]string{
	"": "auto", "float32": "fp32", "float": "fp32", "bfloat16": "bf16", "bfloat": "bf16", "float16": "fp16", "half": "fp16",
}

const (
	calibratedGroup = 32
	int4Group       = 64
	int8Group       = 128
)

// NewPrecision checks a user's choices. A groupSize of 0 takes the default.
func NewPrecision(dtype string, groupSize int, symmetric bool) (Precision, error) {
	name := strings.TrimPrefix(strings.ToLower(dtype), "torch.")
	name = cmp.Or(spellings[name], name)
	if _, ok := formats[name]; !ok && name != "auto" {
		return Precision{}, fmt.Errorf("dtype %q: want auto, fp32, bf16, fp16, int8 or int4", dtype)
	}
	if groupSize != 0 && groupSize != 32 && groupSize != 64 && groupSize != 128 {
		return Precision{}, fmt.Errorf("group size %d: want 32, 64 or 128", groupSize)
	}
	return Precision{DType: name, GroupSize: groupSize, Symmetric: symmetric}, nil
}

// WithCache checks and adds a user's choice for the KV cache.
func (p Precision) WithCache(dtype string) (Precision, error) {
	name := cmp.Or(strings.ToLower(dtype), "auto")
	if name != "auto" && name != "int8" {
		return Precision{}, fmt.Errorf("KV dtype %q: want auto or int8", dtype)
	}
	p.ByteCache = name == "int8"
	return p, nil
}

// format returns how a matrix stored as `stored` is held, and its group size.
func (p Precision) format(role Role, stored cpukernels.Format) (cpukernels.Format, int) {
	format, chosen := formats[p.DType]
	switch quantized := format == cpukernels.Int8 || format == cpukernels.Int4; {
	case !chosen || quantized && (role == Small || role == Folded || slices.Contains(nested, stored)):
		return stored, 0
	case format == cpukernels.Int4 && role != Layer:
		return cpukernels.Int8, int8Group
	case format == cpukernels.Int4 && p.Calibrated:
		return format, cmp.Or(p.GroupSize, calibratedGroup)
	case format == cpukernels.Int4:
		return format, cmp.Or(p.GroupSize, int4Group)
	}
	return format, cmp.Or(p.GroupSize, int8Group)
}

// Format is that of most of the weights once loaded.
func (m *Model) Format() cpukernels.Format {
	format, _ := m.precision.format(Layer, m.Bulk)
	return format
}

// DType names Format.
func (m *Model) DType() string {
	for name, format := range formats {
		if format == m.Format() {
			return name
		}
	}
	return cmp.Or(storedOnly[m.Format()], m.BulkName)
}

// CacheFormat is that of the KV cache.
func (m *Model) CacheFormat() cpukernels.Format {
	switch {
	case m.precision.ByteCache:
		return cpukernels.Int8
	case m.Format() == cpukernels.F32:
		return cpukernels.F32
	}
	return cpukernels.F16
}

// A holding is how a slice is kept in memory.
type holding struct {
	format cpukernels.Format
	group  int
	// codes is set where the source's codes are kept as they are.
	codes source.Codes
}

func (m *Model) holding(role Role, slice autotp.Slice) (h holding) {
	// Updates must not change which slices stack. A Small or Folded matrix stacks with none, so it follows them.
	stored, codes := m.Source.Source.Format(slice), m.Source.Codes(slice)
	if role == Folded && codes != nil {
		stored, codes = cpukernels.BF16, nil
	} else if role == Small || role == Folded {
		stored = m.Source.Format(slice)
	}
	h.format, h.group = m.precision.format(role, stored)
	asked, chosen := formats[m.precision.DType]
	switch kept := codes != nil && (h.format == stored || chosen && asked == stored || m.asWritten); {
	case kept && codes.Rescaled(): // 4 bits cannot hold the columns once their factors are folded in
		return holding{format: cpukernels.Int8, group: int8Group}
	case kept:
		return holding{format: stored, codes: codes}
	}
	return h
}
