package gguf

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// An address is the name of a checkpoint's tensor, taken apart. Its numbers are -1 where it has none.
type address struct {
	module, suffix string
	layer, expert  int
}

// guesserScope holds a layer for multi-token prediction that a checkpoint counts apart, and a file after the others.
const guesserScope = "mtp"

func (m *Model) addressOf(name string) address {
	a, words := address{layer: -1, expert: -1}, strings.Split(name, ".")
	if last := words[len(words)-1]; last == "weight" || last == "bias" {
		a.suffix, words = "."+last, words[:len(words)-1]
	}
	module := words[len(words)-1:]
	for i, word := range words {
		if number, err := strconv.Atoi(word); err == nil && a.layer < 0 {
			a.layer, module = number, words[i+1:]
		} else if err == nil {
			a.expert, words[i] = number, "#"
		}
	}
	if words[0] == guesserScope {
		if a.layer < 0 {
			module = words
		}
		a.layer = max(a.layer, 0) + m.header.Layers
	}
	a.module = strings.Join(module, ".")
	return a
}

func (a address) stored(module string) string {
	if a.layer < 0 {
		return module + a.suffix
	}
	return inLayer(a.layer, module+a.suffix)
}

// Locate finds a tensor of the checkpoint. A vector has a row for each feature. Each tensor may be located once.
func (m *Model) Locate(name string, height, width int, isVector bool) (*Weight, error) {
	a := m.addressOf(name)
	origin, known := m.conversion.Origins[a.module]
	if !known {
		return nil, fmt.Errorf("a file of %s has no place for tensor %s", m.header.Name, name)
	}
	w, rows := &Weight{Origin: origin, Height: height, Width: width}, 0
	for i, module := range origin.Names {
		p, err := m.partOf(a, module, w, isVector, origin.TransposedFirst && i == 0)
		if err != nil {
			return nil, err
		}
		w.parts, rows = append(w.parts, p), rows+p.rows
		m.header.taken[p.Tensor] += p.rows * width
	}
	if rows != height || !origin.Rows.within(height) || !origin.Columns.within(width) {
		return nil, w.misshapen(w.parts[0].Tensor)
	}
	return w, nil
}

func (o Order) within(count int) bool {
	for i := 0; o != nil && i < count; i++ {
		if place := o(i); place < 0 || place >= count {
			return false
		}
	}
	return true
}

func (w *Weight) misshapen(t *Tensor) error {
	return fmt.Errorf("tensor %s has the shape %v, but the metadata implies %d rows of %d", t.Name, t.Dims, w.Height, w.Width)
}

func (m *Model) partOf(a address, module string, w *Weight, isVector, transposed bool) (part, error) {
	name, tensors := a.stored(module), m.header.file.tensors
	fused, isFused := fusions[module]
	if isFused = isFused && tensors[name] == nil && tensors[a.stored(fused.into)] != nil; isFused {
		name = a.stored(fused.into)
	}
	t, err := m.header.tensor(name)
	if err != nil {
		return part{}, err
	}
	fits, matrices := t.Dims[0] == w.Width, 1
	if isVector {
		fits = !t.Type.HasCodes() && t.elements()%w.Width == 0
	} else if transposed {
		fits = len(t.Dims) > 1 && t.Dims[1] == w.Width
	}
	if a.expert >= 0 {
		matrices = t.Dims[len(t.Dims)-1]
	}
	if !fits || a.expert >= matrices || t.elements() == 0 {
		return part{}, w.misshapen(t)
	}
	p := part{Tensor: t, rows: t.elements() / w.Width / matrices, transposed: transposed}
	p.first = max(a.expert, 0) * p.rows
	if isFused && p.rows >= max(fused.fromEnd, 1)*w.Height {
		if fused.fromEnd > 0 {
			p.first += p.rows - fused.fromEnd*w.Height
		}
		p.rows = w.Height
	}
	return p, nil
}

// RequireAllLocated returns an error for a tensor of the model's own layers that has no place in it. The metadata
// would then describe another model.
func (m *Model) RequireAllLocated() error {
	for _, t := range m.header.file.Tensors() {
		a := m.addressOf(t.Name)
		inGuesser := a.layer >= m.header.Layers && a.layer < m.header.Size("block_count")
		if m.header.taken[t] != t.elements() && !inGuesser && !slices.Contains(m.conversion.Spare, a.module) {
			return fmt.Errorf("tensor %.100q has no place in the model that the metadata describes, so this variant of %s is %w", t.Name, m.header.Name, ErrUnsupported)
		}
	}
	return nil
}
