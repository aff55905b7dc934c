package program

import (
	"slices"
	"unsafe"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/lora"
	"github.com/cleave/cleave/internal/run/backend"
)

// A detour is an adapter's part of one product: two thin products in fp32, whose result is added to
// the product's. Merged into the weights, a small change would be lost in their rounding, and
// unloading it would need the originals.
type detour struct {
	down, up backend.Matrix
	// low and added are scratch for the results of the two.
	low, added value
}

func (d *detour) addTo(device backend.Device, y, x backend.Rows, pick []int32) {
	low, added := d.low.rows(y.Count), d.added.rows(y.Count)
	device.MatMul(low, x, d.down, pick)
	device.MatMul(added, low, d.up, nil)
	device.Add(y, y, added, 1)
}

func (d *detour) free() {
	if d != nil {
		free(d.down, d.up)
	}
}

// An adaptation replaces the running adapter, if there is one, by another or by none.
type adaptation struct {
	*Program
	adapter lora.Adapter
	scratch buffers
	detours map[*product]*detour
}

// OpenAdapter returns the change to the adapter in a folder, or to none if dir is empty.
func (b *Program) OpenAdapter(dir string) (_ Change, err error) {
	a := &adaptation{Program: b, detours: map[*product]*detour{}}
	if dir != "" {
		if a.adapter, err = lora.Read(dir, b.held.model.Graph); err != nil {
			return nil, err
		}
	}
	return a, nil
}

// layers returns those that add to a product, each once, and the sum of their ranks.
func (a *adaptation) layers(p *product) (layers []*lora.Layer, rank int) {
	for _, part := range p.Parts {
		if layer := a.adapter[part.Tensor]; layer != nil && !slices.Contains(layers, layer) {
			layers, rank = append(layers, layer), rank+layer.Rank
		}
	}
	return layers, rank
}

// layouts are those of a detour's matrices. The first has no outputs where a product needs no detour.
func (a *adaptation) layouts(p *product) (down, up cpukernels.Layout) {
	_, rank := a.layers(p)
	columns := p.Parts[0].Columns
	down = cpukernels.Layout{Format: cpukernels.F32, Outputs: rank, FirstInput: columns.From, Inputs: columns.Len()}
	return down, cpukernels.Layout{Format: cpukernels.F32, Outputs: a.held.model.Layout(p.Matrix).Outputs, Inputs: rank}
}

func (a *adaptation) Digest() string { return a.adapter.Digest() }

func (a *adaptation) Bytes() (total int64) {
	for _, p := range a.held.products {
		if down, up := a.layouts(p); down.Outputs > 0 {
			total += down.Bytes() + up.Bytes()
		}
	}
	return total
}

func (a *adaptation) Prepare() error {
	if a.adapter == nil {
		return nil
	}
	var (
		low, added = &buffer{}, &buffer{}
		adapted    []*product
		layouts    []cpukernels.Layout
	)
	for _, p := range a.held.products {
		if down, up := a.layouts(p); down.Outputs > 0 {
			adapted, layouts = append(adapted, p), append(layouts, down, up)
			low.stride, added.stride = max(low.stride, paddedStride(down.Outputs)), max(added.stride, paddedStride(up.Outputs))
		}
	}
	var pair [2]cpukernels.Weights
	packed, err := a.device.Pack(layouts, func(i int) (cpukernels.Weights, error) {
		if i%2 == 0 {
			pair[0], pair[1] = a.weights(adapted[i/2])
		}
		return pair[i%2], nil
	})
	if err != nil {
		return err
	}
	for i, p := range adapted {
		a.detours[p] = &detour{packed[2*i], packed[2*i+1], value{low, 0, layouts[2*i].Outputs}, value{added, 0, layouts[2*i+1].Outputs}}
	}
	a.scratch = buffers{low, added}
	return a.scratch.allocate(a.device)
}

// weights stacks the layers' A matrices, and gives each part's rows of B the columns that go with its A.
func (a *adaptation) weights(p *product) (down, up cpukernels.Weights) {
	layers, rank := a.layers(p)
	down.Layout, up.Layout = a.layouts(p)
	down.Columns, up.Columns = p.Parts[0].Width, rank
	blocks, first := make([]float32, up.Outputs*rank), 0
	for _, layer := range layers {
		down.Sources = append(down.Sources, floatSource(layer.A, down.Columns))
		output := 0
		for _, part := range p.Parts {
			for _, run := range part.Rows {
				for i := 0; i < run.Len() && a.adapter[part.Tensor] == layer; i++ {
					copy(blocks[(output+i)*rank+first:][:layer.Rank], layer.B[(run.From+i)*layer.Rank:])
				}
				output += run.Len()
			}
		}
		first += layer.Rank
	}
	up.Sources = []cpukernels.Source{floatSource(blocks, rank)}
	return down, up
}

func floatSource(values []float32, width int) cpukernels.Source {
	data := unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))
	return cpukernels.Source{Format: cpukernels.F32, Data: data, Rows: len(values) / width, RowStride: width, ColumnStride: 1}
}

func (a *adaptation) Commit() {
	for _, p := range a.held.products {
		p.detour, a.detours[p] = a.detours[p], p.detour
	}
	a.scratch, a.adapterScratch = a.adapterScratch, a.scratch
}

func (a *adaptation) Close() {
	for _, d := range a.detours {
		d.free()
	}
	a.scratch.free()
}
