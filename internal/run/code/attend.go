package code

import (
	"fmt"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/models/graph"
)

func init() { lowers((*lowerer).attend) }

// An Attend stores K and V in the cache, and sets Y to what the queries Q draw from their sequences.
type Attend struct {
	Y, Q, K, V Value
	Attention  *cpukernels.Attention
	Cache      CachePlace
}

// Kind is Attention.
func (Attend) Kind() Kind { return Attention }

func (a Attend) String() string {
	heads := fmt.Sprintf("heads %d:%d", a.Attention.FirstHead, a.Attention.FirstHead+a.Attention.Heads)
	return call(a.Y, "attend", a.Q, a.K, a.V, heads, when(a.Attention.Window > 0, "window %d", a.Attention.Window), a.Cache)
}

func (c *lowerer) attend(action *autotp.Action, op graph.Attend) {
	heads := action.Node.Axis
	share := c.plan.Share(heads, c.rank)
	a := &cpukernels.Attention{
		Format: c.model.CacheFormat(), HeadSize: heads.Unit, FirstHead: share.From, Heads: share.Len(),
		Group: heads.Size / action.Node.Inputs[1].Axis.Size, Scale: float32(op.Scale), SoftCap: float32(op.SoftCap), Window: op.Window,
	}
	if op.Slopes != nil {
		a.Slopes, a.CoarseSlopes = op.Slopes[share.From:share.To], op.CoarseSlopes
	}
	c.emit(Attend{c.result(action), c.input(action, 0), c.input(action, 1), c.input(action, 2), a, c.keep(action, a.PageBytes())})
}
