package cpu

import (
	"fmt"

	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
)

func (d *device) Bind(instruction code.Instruction, m *backend.Memory) (func(tokens int), error) {
	rows := func(v code.Value, tokens int) cpukernels.Rows { return m.Rows(v, tokens).OnHost() }
	switch i := instruction.(type) {
	case code.Product:
		return func(n int) {
			m.EachPart(i, n, func(y, x backend.Rows, weights backend.Matrix, pick []int32) {
				d.pool.MatMul(y.OnHost(), x.OnHost(), weights.(*matrix).Matrix, pick)
			})
		}, nil
	case code.Lookup:
		return func(n int) {
			d.pool.Lookup(rows(i.Y, n), m.Matrices[i.Matrix].(*matrix).Matrix, d.step.IDs(i.ByPosition), i.First)
		}, nil
	case code.Attend:
		return func(n int) {
			group, batch := d.cache[i.Cache.Group], cpukernels.Batch{Spans: d.spans, Pages: d.step.Pages[i.Cache.Group]}
			d.pool.Attend(rows(i.Y, n), rows(i.Q, n), rows(i.K, n), rows(i.V, n), i.Attention, group.memory[i.Cache.Offset:], group.pageBytes, batch)
		}, nil
	case code.Combine:
		return func(n int) {
			clear(floats(m.Rows(i.Y, n)))
			m.EachRun(m.Rows(i.X, n), func(tokens []int32, x backend.Rows, weights []float32) {
				d.pool.AddToRows(rows(i.Y, n), tokens, x.OnHost(), weights)
			})
		}, nil
	case code.Normalize:
		return func(n int) {
			d.pool.Normalize(rows(i.Y, n), rows(i.X, n), cpukernels.Norm{
				Unit: i.Unit, WholeWidth: i.WholeWidth, Centered: i.Centered, Eps: i.Eps,
				Weight: floats(m.Vector(i.Weight)), Bias: floats(m.Vector(i.Bias)), Totals: floats(m.Rows(i.Totals, n)),
			})
		}, nil
	case code.Moments:
		return func(n int) { d.pool.Moments(floats(m.Rows(i.Y, n)), rows(i.X, n)) }, nil
	case code.Rotate:
		return func(n int) {
			d.pool.Rotate(rows(i.Y, n), rows(i.X, n), floats(m.Rows(i.Angles, n)), i.HeadSize, i.Angles.Width/2, i.Interleaved)
		}, nil
	case code.Activate:
		return func(n int) { d.pool.Activate(rows(i.Y, n), rows(i.X, n), rows(i.Times, n), i.Fn) }, nil
	case code.Add:
		return func(n int) { d.pool.Add(rows(i.Y, n), rows(i.Base, n), rows(i.X, n), i.By) }, nil
	case code.Clamp:
		return func(n int) { d.pool.Clamp(rows(i.Y, n), rows(i.X, n), i.Limit) }, nil
	case code.Clear:
		return func(n int) { clear(floats(m.Rows(i.Y, n))) }, nil
	}
	return nil, fmt.Errorf("no kernel of the CPU runs %T", instruction)
}
