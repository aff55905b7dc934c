// Package testweights writes checkpoints in fp32 for tests.
package testweights

import (
	"bytes"
	"encoding/binary"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/internal/testkit/testmodel"
)

// A Tensor has its values row by row.
type Tensor struct {
	Shape  []int
	Values []float32
}

// Write makes a safetensors file.
func Write(t testing.TB, path string, tensors map[string]Tensor) {
	t.Helper()
	var header []checkpoint.Tensor
	var values []float32
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		header = append(header, checkpoint.Tensor{Name: name, DType: checkpoint.F32, Shape: tensors[name].Shape})
		values = append(values, tensors[name].Values...)
	}
	var file bytes.Buffer
	writer, err := checkpoint.NewWriter(&file, header)
	if err == nil {
		err = errors.Join(binary.Write(writer, binary.LittleEndian, values), writer.Close(), os.WriteFile(path, file.Bytes(), 0o600))
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Model makes a folder with a config and random weights for it, which the edits may change first.
func Model(t testing.TB, config map[string]any, edits ...func(map[string]Tensor)) string {
	t.Helper()
	dir := t.TempDir()
	testmodel.WriteJSON(t, filepath.Join(dir, "config.json"), config)
	described, err := source.Model.Random(dir)
	if err != nil {
		t.Fatal(err)
	}
	tensors, random := map[string]Tensor{}, rand.New(rand.NewPCG(1, 2))
	for _, w := range source.List(described.Describe().Graph) {
		tensor, inputs := Tensor{Shape: []int{w.Height, w.Width}}, max(w.Width, 1)
		if w.Width == 0 {
			tensor.Shape = tensor.Shape[:1]
		} else if w.Transposed {
			slices.Reverse(tensor.Shape)
		}
		for range w.Height * inputs {
			tensor.Values = append(tensor.Values, float32(random.NormFloat64()/math.Sqrt(float64(inputs))))
		}
		tensors[w.Tensor] = tensor
	}
	for _, edit := range edits {
		edit(tensors)
	}
	Write(t, filepath.Join(dir, "model.safetensors"), tensors)
	return dir
}
