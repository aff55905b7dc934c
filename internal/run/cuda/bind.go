package cuda

import (
	"fmt"

	"github.com/cleave/cleave/internal/run/backend"
	"github.com/cleave/cleave/internal/run/code"
	"github.com/cleave/cleave/models"
)

func (d *device) Bind(instruction code.Instruction, m *backend.Memory) (func(tokens int), error) {
	switch i := instruction.(type) {
	case code.Product:
		return func(n int) { m.EachPart(i, n, d.multiply) }, nil
	case code.Lookup:
		return func(n int) { d.lookup(m.Rows(i.Y, n), m.Matrices[i.Matrix], d.step.IDs(i.ByPosition), i.First) }, nil
	case code.Attend:
		return func(n int) {
			d.attend(m.Rows(i.Y, n), m.Rows(i.Q, n), m.Rows(i.K, n), m.Rows(i.V, n), i.Attention, i.Cache)
		}, nil
	case code.Combine:
		return func(n int) {
			d.clear(m.Rows(i.Y, n))
			m.EachRun(m.Rows(i.X, n), func(tokens []int32, x backend.Rows, weights []float32) {
				d.addToRows(m.Rows(i.Y, n), tokens, x, weights)
			})
		}, nil
	case code.Normalize:
		return func(n int) {
			d.normalize(m.Rows(i.Y, n), m.Rows(i.X, n), m.Rows(i.Totals, n), m.Vector(i.Weight), m.Vector(i.Bias), i)
		}, nil
	case code.Moments:
		return func(n int) { d.moments(m.Rows(i.Y, n), m.Rows(i.X, n)) }, nil
	case code.Rotate:
		return func(n int) { d.rotate(m.Rows(i.Y, n), m.Rows(i.X, n), m.Rows(i.Angles, n), i.HeadSize, i.Interleaved) }, nil
	case code.Activate:
		return func(n int) { d.activate(m.Rows(i.Y, n), m.Rows(i.X, n), m.Rows(i.Times, n), i.Fn) }, nil
	case code.Add:
		return func(n int) { d.add(m.Rows(i.Y, n), m.Rows(i.Base, n), m.Rows(i.X, n), i.By) }, nil
	case code.Clamp:
		return func(n int) { d.elementwise("clamp", m.Rows(i.Y, n), m.Rows(i.X, n), backend.Rows{}, i.Limit, 0) }, nil
	case code.Clear:
		return func(n int) { d.clear(m.Rows(i.Y, n)) }, nil
	}
	return nil, fmt.Errorf("%T is %w on a GPU; use --device cpu", instruction, models.ErrUnsupported)
}
