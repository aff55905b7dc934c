package graph

// Recur gives each value head a state S of key size × value size, over the inputs query, key, value and
// step. Value head h reads the query and key head h / (value heads / key heads). With
// t = softplus(step + StepBias), a token first multiplies S by exp(−exp(LogRate)·t).
//
// Mamba-2 then adds t·key ⊗ value, and gives query·S + Skip·value.
//
// A fifth input, beta, makes it gated DeltaNet. Query and key are brought to a length of 1, S gains
// key ⊗ sigmoid(beta)·(value − key·S), and the result is query·S/√(key size).
type Recur struct {
	// These name vectors with a number for each head. Skip may be empty.
	LogRate, StepBias, Skip string
	// t is limited to the range from LeastStep to MostStep. A MostStep of 0 is no limit.
	LeastStep, MostStep float64
}

func (op Recur) declare(n *Node) Declaration {
	return Declaration{
		Rule: Headwise, State: State{Keeps: KeepsSummary}, Positional: true, Gates: n.Inputs[3:],
		Tensors: settings(Tensor{Outputs: n.Axis, PerHead: true}, op.LogRate, op.StepBias, op.Skip),
	}
}

// Recur runs a recurrence. Query and key share an axis. Step and beta, which may be nil, have one number a value head.
func (b *Builder) Recur(query, key, value, step, beta *Node, recur Recur) *Node {
	heads, inputs := value.Axis, []*Node{query, key, value, step}
	if beta != nil {
		inputs = append(inputs, beta)
	}
	if query.Axis != key.Axis || heads.Size%key.Axis.Size != 0 {
		b.failf("%d value heads do not divide among %d key heads", heads.Size, key.Axis.Size)
	}
	for _, gate := range inputs[3:] {
		if gate.Axis.Size != heads.Size || gate.Axis.Unit != 1 {
			b.failf("a recurrence in %q needs one step for each head", b.scope)
		}
	}
	if recur.LogRate == "" || recur.StepBias == "" {
		b.failf("a recurrence in %q needs a LogRate and a StepBias", b.scope)
	}
	recur.LogRate, recur.StepBias, recur.Skip = b.tensor(recur.LogRate), b.tensor(recur.StepBias), b.tensor(recur.Skip)
	return b.add(recur, heads, inputs...)
}
