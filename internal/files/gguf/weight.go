package gguf

import (
	"slices"

	"github.com/cleave/cleave/autotp"
)

// A Weight is a tensor of the checkpoint, as rows of a file.
type Weight struct {
	Origin
	Height, Width int
	parts         []part
}

// A part is some rows of a tensor.
type part struct {
	*Tensor
	first, rows int
	transposed  bool
}

// Stored returns the tensor that has the first rows.
func (w *Weight) Stored() *Tensor { return w.parts[0].Tensor }

func (w *Weight) find(row int) (p *part, stored int) {
	if w.Rows != nil {
		row = w.Rows(row)
	}
	i := 0
	for ; row >= w.parts[i].rows; i++ {
		row -= w.parts[i].rows
	}
	return &w.parts[i], w.parts[i].first + row
}

// TypeOf returns the type that all of some rows have, or nil if there is none or they were transposed.
func (w *Weight) TypeOf(rows []autotp.Range) *Type {
	if first := w.Stored().Type; !slices.ContainsFunc(w.parts, func(p part) bool { return p.Type != first || p.transposed }) {
		return first
	}
	var common *Type
	for _, run := range rows {
		for row := run.From; row < run.To; row++ {
			p, _ := w.find(row)
			if p.transposed || common != nil && common != p.Type {
				return nil
			}
			common = p.Type
		}
	}
	return common
}

// Row returns the bytes of a row that was not transposed, with its columns in the file's order.
func (w *Weight) Row(row int) []byte {
	p, stored := w.find(row)
	size := p.Type.bytesOf(w.Width)
	return p.Data[stored*size:][:size]
}

// Unchanged returns all rows if they are floats that lie as in the checkpoint, or else nil.
func (w *Weight) Unchanged() []byte {
	p := w.parts[0]
	if len(w.parts) > 1 || p.transposed || p.Type.HasCodes() || w.Rows != nil || w.Columns != nil || w.Undo != nil {
		return nil
	}
	return p.Data[p.Type.bytesOf(p.first*w.Width):][:p.Type.bytesOf(p.rows*w.Width)]
}

// An Expander gives rows as floats, on one goroutine.
type Expander struct {
	*Weight
	row, reordered []float32
	// matrix is the transposed one that was expanded last, whose number is at − 1.
	matrix []float32
	at     int
}

// Expand returns some columns of a row as the checkpoint had them. They are valid until the next call.
func (e *Expander) Expand(row int, columns autotp.Range) []float32 {
	p, stored := e.find(row)
	first, end := columns.From/p.Type.Group, (columns.To+p.Type.Group-1)/p.Type.Group
	switch {
	case p.transposed:
		e.expandTransposed(p, stored)
		return e.row[columns.From:columns.To]
	case e.Columns != nil:
		e.row, e.reordered = p.Type.Expand(e.row[:0], e.Row(row)), e.reordered[:0]
		for column := columns.From; column < columns.To; column++ {
			e.reordered = append(e.reordered, e.row[e.Columns(column)])
		}
		return e.reordered
	}
	e.row = p.Type.Expand(e.row[:0], e.Row(row)[first*p.Type.Bytes:end*p.Type.Bytes])
	for i := 0; e.Undo != nil && i < len(e.row); i++ {
		e.row[i] = e.Undo(e.row[i])
	}
	return e.row[columns.From-first*p.Type.Group:][:columns.Len()]
}

func (e *Expander) expandTransposed(p *part, stored int) {
	height := p.Dims[0]
	if index, size := stored/height, p.Type.bytesOf(height*e.Width); e.at != index+1 {
		e.matrix, e.at = p.Type.Expand(e.matrix[:0], p.Data[index*size:][:size]), index+1
	}
	e.row = e.row[:0]
	for column := range e.Width {
		e.row = append(e.row, e.matrix[column*height+stored%height])
	}
}
