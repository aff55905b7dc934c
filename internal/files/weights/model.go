// Package weights decides the format in which each tensor of a source is held, and hands it to the packer.
package weights

import (
	"fmt"

	"github.com/cleave/cleave/internal/files/source"
	"github.com/cleave/cleave/models/graph"
)

// A Model is a source and the precision at which it runs.
type Model struct {
	*source.Description
	Source    *source.Live
	precision Precision
	// asWritten marks a model that cleave quantized, held at that precision. All its codes are then kept.
	asWritten      bool
	feeds          map[string]*feed
	lastImportance knownImportance
	// roles has those that are not Layer.
	roles map[*graph.Node]Role
}

// Open holds a model at a precision. It opens the path with a source.Part's Open or Random. A model that
// cleave quantized gets the settings with which it was written, unless the user wants another dtype.
func Open(open func(path string) (source.Source, error), path string, precision Precision) (*Model, error) {
	stored, err := open(path)
	if err != nil {
		return nil, err
	}
	d, asWritten := stored.Describe(), false
	if recipe := d.Recipe; recipe != nil && (precision.DType == "auto" || precision.DType == recipe.DType) {
		written, err := NewPrecision(recipe.DType, recipe.GroupSize, recipe.Symmetric)
		if err != nil {
			stored.Close()
			return nil, fmt.Errorf("%s: quantization_config.cleave: %w", d.ConfigPath, err)
		}
		written.Calibrated, written.ByteCache = recipe.Calibrated, precision.ByteCache
		precision, asWritten = written, true
	}
	m := &Model{Description: d, Source: &source.Live{Source: stored}, asWritten: asWritten, feeds: feeds(d.Graph)}
	return m.At(precision), nil
}

// At returns a view of the same source at another precision.
func (m *Model) At(precision Precision) *Model {
	view := *m
	view.precision, view.roles, view.lastImportance = precision, roles(m.Graph, precision), knownImportance{}
	// A calibration meets the huge activations, and can hit their weights in 4 bits.
	if precision.DType == "int4" && m.Stored != nil && !precision.Calibrated {
		view.protectMassive()
	}
	return &view
}

// After returns the model as it will be once an update is committed.
func (m *Model) After(update *source.Update) *Model {
	view := *m
	view.Source, view.lastImportance = update.View, knownImportance{}
	return &view
}

// Close closes the source. The description stays valid.
func (m *Model) Close() error { return m.Source.Close() }
