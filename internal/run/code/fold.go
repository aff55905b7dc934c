package code

import (
	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/models/graph"
)

func init() { lowers((*lowerer).fold) }

// fold is one product with a part for each head.
func (c *lowerer) fold(action *autotp.Action, _ graph.Fold) {
	in, out, heads := action.Node.Inputs[0].Axis.Unit, action.Node.Axis.Unit, c.folds[action]
	if len(heads) == 0 {
		c.result(action)
		return
	}
	width := len(heads) * wholePanels(out)
	product := Product{Y: c.take(width, padded(width, 0)), X: c.input(action, 0)}
	for head, matrix := range heads {
		product.Parts = append(product.Parts, Part{Matrix: matrix, Column: head * wholePanels(out), From: head * in})
	}
	c.emit(product)
	c.detour(product.X, product.Y, product.Parts)
	if out == wholePanels(out) {
		c.alias(action, product.Y)
		return
	}
	y := c.result(action)
	for head, part := range product.Parts {
		c.emit(Add{Y: y.Columns(head*out, out), X: product.Y.Columns(part.Column, out), By: 1})
	}
}
