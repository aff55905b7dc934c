package program

import (
	"slices"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/files/weights"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
	"github.com/cleave/cleave/models/graph"
)

// A Walk takes some whole sequences through the listing of a single rank, an instruction at a time. It holds a
// matrix only while its instruction runs, and activations only until they have been read.
type Walk struct {
	*backend.Memory
	program *Program
	step    backend.Step
	left    []code.Instruction
	// pages are all that the sequences have, and stored the places in them that attention has filled.
	pages  []backend.Page
	stored map[code.CachePlace]bool
}

// StartWalk takes a device whose cache is empty and whose blocks the host can read.
func StartWalk(model *weights.Model, device backend.Device, listing *code.Listing, texts [][]int) (_ *Walk, err error) {
	e := &executable{Memory: backend.Memory{Listing: listing}}
	w := &Walk{Memory: &e.Memory, left: slices.Concat(listing.Body, listing.Tail), stored: map[code.CachePlace]bool{}}
	w.program = &Program{Rank: Rank{Model: model, Device: device}, running: e}
	defer func() {
		if err != nil {
			w.Close()
		}
	}()
	if err = w.lay(texts); err != nil {
		return nil, err
	}
	w.program.Limits = code.Limits{Tokens: len(w.step.Tokens), Logits: len(w.step.Tokens)}
	if e.Vectors, err = w.program.readVectors(model, listing.Vectors); err != nil {
		return nil, err
	}
	if e.Blocks, err = w.program.allocate(listing); err != nil {
		return nil, err
	}
	device.Begin(&w.step)
	w.program.turnAll(&w.step)
	return w, nil
}

// lay makes the step, and gives each sequence its pages. Of a summary, only the last is kept.
func (w *Walk) lay(texts [][]int) error {
	var isLast []bool
	for _, ids := range texts {
		w.step.Runs = append(w.step.Runs, backend.Run{Count: int32(len(ids)), Length: int32(len(ids)), Prompt: int32(len(ids)), Pages: int32(len(isLast))})
		for i, id := range ids {
			if w.step.Tokens = append(w.step.Tokens, int32(id)); i%backend.PageTokens == 0 {
				isLast = append(isLast, i+backend.PageTokens >= len(ids))
			}
		}
	}
	for index, group := range w.Listing.Groups {
		numbers, count := slices.Repeat([]int32{backend.NoPage}, len(isLast)), int32(0)
		for i := range numbers {
			if isLast[i] || group.State.Keeps != graph.KeepsSummary {
				numbers[i], w.pages, count = count, append(w.pages, backend.Page{Group: int32(index), Number: count}), count+1
			}
		}
		w.step.Pages = append(w.step.Pages, numbers)
		if err := w.program.Device.ReserveCache(int(count), group.PageBytes); err != nil {
			return err
		}
	}
	return nil
}

// Close frees what the walk has on its device.
func (w *Walk) Close() { w.program.Close() }

// Next is the instruction that Advance runs.
func (w *Walk) Next() code.Instruction { return w.left[0] }

// OnHost returns a value's rows for all tokens.
func (w *Walk) OnHost(v code.Value) cpukernels.Rows { return w.Rows(v, len(w.step.Tokens)).OnHost() }

// Advance runs the next instruction. It passes each of its matrices to adjust before packing it, and to packed afterwards.
func (w *Walk) Advance(adjust func(matrix int, w *cpukernels.Weights) error, packed func(matrix int, m backend.Matrix)) error {
	for _, idle := range w.Listing.Idle[len(w.Listing.Idle)-len(w.left)] {
		if block := w.Blocks[idle]; block.Discard != nil {
			block.Discard()
		}
	}
	var indices []int
	switch instruction := w.Next().(type) {
	case code.Lookup:
		indices = append(indices, instruction.Matrix)
	case code.Product:
		for _, part := range instruction.Parts {
			indices = append(indices, part.Matrix)
		}
	case code.Attend:
		w.stored[instruction.Cache] = true
	}
	matrices, err := w.pack(indices, adjust)
	if err != nil {
		return err
	}
	bound := *w.Memory
	bound.Matrices = make([]backend.Matrix, len(w.Listing.Matrices))
	for i, matrix := range matrices {
		defer matrix.Free()
		bound.Matrices[indices[i]] = matrix
		packed(indices[i], matrix)
	}
	routine, _, err := w.program.Device.Bind(w.left[:1], &bound)
	if err != nil {
		return err
	}
	defer routine.Close()
	if err := routine.Run(len(w.step.Tokens), new(backend.Work)); err != nil {
		return err
	}
	kind := w.Next().Kind()
	if w.left = w.left[1:]; kind == code.Attention || kind == code.Recurrence {
		w.forget()
	}
	return nil
}

func (w *Walk) pack(indices []int, adjust func(matrix int, w *cpukernels.Weights) error) ([]backend.Matrix, error) {
	var layouts []cpukernels.Layout
	for _, index := range indices {
		layouts = append(layouts, w.Listing.Matrices[index].Layout)
	}
	model := w.program.Model
	defer model.Source.Release()
	return w.program.Device.Pack(layouts, func(i int) (cpukernels.Weights, error) {
		model.Source.Release()
		read, err := withBias(model, w.Listing.Matrices[indices[i]])
		if err == nil {
			err = adjust(indices[i], &read)
		}
		return read, err
	})
}

// forget gives the cache's memory back, unless a later layer reads the keys of an earlier one.
func (w *Walk) forget() {
	if !slices.ContainsFunc(w.left, func(instruction code.Instruction) bool {
		attend, ok := instruction.(code.Attend)
		return ok && w.stored[attend.Cache]
	}) {
		w.program.Device.Discard(w.pages)
	}
}
