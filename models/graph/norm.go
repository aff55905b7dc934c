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
	// OnePlus multiplies by one more than the stored scale.
	OnePlus bool
	// Groups, unless 0, normalises so many equal runs of heads apart, each with its own part of the weights.
	Groups int
}

// Norm normalises its input. Weight and Bias are empty where NormSpec leaves them out.
type Norm struct {
	NormSpec
	Weight, Bias string
}

func (op Norm) declare(n *Node) Declaration {
	d := Declaration{Rule: Moments, Tensors: vectors(Tensor{Outputs: n.Axis, PerUnit: op.PerUnit}, op.Weight, op.Bias)}
	if d.Groups = max(op.Groups, 1); op.PerUnit {
		d.Rule = Elementwise
	}
	if op.OnePlus && op.Weight != "" {
		d.Tensors[0].Plus = 1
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
	if spec.Groups < 0 || spec.Groups > 1 && (x.Axis.Size%spec.Groups != 0 || spec.PerUnit || spec.Biased) {
		b.failf("%s: cannot normalise %d %s in %d groups", b.scope+name, x.Axis.Size, x.Axis.Name, spec.Groups)
	}
	return b.add(op, x.Axis, x)
}
