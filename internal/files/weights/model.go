// Package weights finds the tensors that a graph names in a checkpoint, and decides the format in
// which each is held.
package weights

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/checkpoint"
	"github.com/cleave/cleave/internal/files/jsonfile"
	"github.com/cleave/cleave/internal/files/quant"
	"github.com/cleave/cleave/models"
	"github.com/cleave/cleave/models/graph"
)

// A Model is a graph and the source of its weights.
type Model struct {
	Graph     *graph.Graph
	precision Precision
	dir       string
	config    []byte
	// files is nil where the weights are random.
	files   *checkpoint.Checkpoint
	watched map[string]*watchedFile
	// replaced has what updates have brought, by the graph's names.
	replaced map[string]replacement
	// stored is the format of most of the floats, and bulk that of most layers, which may be codes.
	stored, bulk cpukernels.Format
	// quantization is nil for a checkpoint of floats. quantized has the matrices stored as codes.
	quantization *quant.Config
	quantized    map[string]*quant.Matrix
	// storedAs maps a name of the graph to that of a tied copy which stands in for it.
	storedAs map[string]string
	// norms has the norm that feeds a matrix, by the matrix's name.
	norms map[string][]graph.Tensor
	// roles has those that are not Layer.
	roles map[*graph.Node]Role
	noise []byte
}

// Describe reads only config.json. The weights are random.
func Describe(dir string, precision Precision) (*Model, error) {
	m := &Model{precision: precision, dir: dir}
	if err := m.readConfig(nil); err != nil {
		return nil, err
	}
	return m, m.findQuantized()
}

// Open maps the checkpoint in dir.
func Open(dir string, precision Precision) (*Model, error) {
	files, err := checkpoint.Open(dir)
	if err != nil {
		return nil, err
	}
	m := &Model{precision: precision, dir: dir, files: files, storedAs: map[string]string{}}
	if err = m.readConfig(files.Names()); err == nil {
		err = adoptNames(files, m.Graph)
	}
	if err == nil {
		m.resolveTies()
		m.stored = m.commonestFormat()
		err = cmp.Or(m.findQuantized(), m.watchFiles())
	}
	if err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

func (m *Model) readConfig(tensors []string) error {
	path := filepath.Join(m.dir, "config.json")
	data, err := jsonfile.ReadText(path)
	if err != nil {
		return err
	}
	m.config = data
	if m.Graph, err = models.Build(data, tensors); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	var config struct {
		DType      string `json:"dtype"`
		TorchDType string `json:"torch_dtype"`
	}
	if err := jsonfile.Unmarshal(data, &config); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	if err := m.readQuantization(data); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	halves := map[string]cpukernels.Format{"bfloat16": cpukernels.BF16, "float16": cpukernels.F16}
	m.stored = cmp.Or(halves[strings.TrimPrefix(cmp.Or(config.DType, config.TorchDType), "torch.")], cpukernels.F32)
	return nil
}

// Release lets go of the pages of the checkpoint that have been read.
func (m *Model) Release() {
	if m.files != nil {
		m.files.Release()
	}
}

// Close unmaps the checkpoint. The graph stays valid.
func (m *Model) Close() error {
	files := m.files
	for _, w := range m.watched {
		w.file.Close()
	}
	for _, tensor := range m.replaced {
		tensor.in.drop()
	}
	m.files, m.watched, m.replaced, m.noise, m.quantized = nil, nil, nil, nil, nil
	if files == nil {
		return nil
	}
	return files.Close()
}

var floatFormats = map[checkpoint.DType]cpukernels.Format{
	checkpoint.F32: cpukernels.F32, checkpoint.F16: cpukernels.F16, checkpoint.BF16: cpukernels.BF16,
}

func (m *Model) commonestFormat() cpukernels.Format {
	best, weights := m.stored, map[cpukernels.Format]int{}
	for _, name := range m.files.Names() {
		tensor, _ := m.files.Tensor(name)
		if format, ok := floatFormats[tensor.DType]; ok && len(tensor.Shape) == 2 && !strings.Contains(name, "scale") {
			if weights[format] += tensor.Shape[0] * tensor.Shape[1]; weights[format] > weights[best] {
				best = format
			}
		}
	}
	return best
}
