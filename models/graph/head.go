package graph

// Head is one head of its input.
type Head struct{ Index int }

func (Head) declare(*Node) Declaration { return Declaration{Rule: Excerpt} }

// Head returns one head of x, as the features of the axis out.
func (b *Builder) Head(x *Node, index int, out *Axis) *Node {
	if index < 0 || index >= x.Axis.Size || out.Width() != x.Axis.Unit {
		b.failf("axis %s has no head %d of %d features", x.Axis.Name, index, out.Width())
	}
	return b.add(Head{index}, out, x)
}
