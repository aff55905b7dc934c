package graph

// NormSpec chooses a kind of normalisation.
type NormSpec struct {
	// Centered subtracts the mean first (LayerNorm); otherwise the norm is RMSNorm.
	Centered bool
	Eps      float64
	Biased   bool
	// Unweighted leaves out the learned scale.
	Unweighted bool
	// PerUnit normalises each head alone, with weights one head wide that all heads share.
	PerUnit bool
}

// Norm normalises its input. Weight and Bias are empty where NormSpec leaves them out.
type Norm struct {
	NormSpec
	Weight, Bias string
}

func (op Norm) declare(n *Node) Declaration {
	d := Declaration{Rule: Moments, Tensors: vectors(Tensor{Outputs: n.Axis, PerUnit: op.PerUnit}, op.Weight, op.Bias)}
	if op.PerUnit {
		d.Rule = Elementwise
	}
	return d
}

// Norm normalises x.
func (b *Builder) Norm(name string, x *Node, spec NormSpec) *Node {
	op := Norm{NormSpec: spec, Bias: b.bias(name, spec.Biased)}
	if !spec.Unweighted {
		op.Weight = b.weight(name)
	}
	if !(spec.Eps >= 0) {
		b.failf("%s: epsilon %v is negative", b.scope+name, spec.Eps)
	}
	return b.add(op, x.Axis, x)
}
