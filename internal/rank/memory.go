package rank

import (
	"errors"
	"fmt"

	"github.com/cleave/cleave/autotp"
	"github.com/cleave/cleave/cpukernels"
	"github.com/cleave/cleave/internal/cpu"
	"github.com/cleave/cleave/internal/topology"
	"github.com/cleave/cleave/internal/weights"
)

// ErrMemory marks a model that does not fit.
var ErrMemory = errors.New("not enough memory")

// cachePages returns how many pages of KV cache fit beside the weights. They are only reserved:
// a page takes memory when a sequence first reaches it.
func cachePages(machine *topology.Machine, model *weights.Model, plan *autotp.Plan) (int, error) {
	const (
		cacheShare = 0.8
		maxPages   = 1 << 16
		maxBytes   = 1 << 40
	)
	var need cpu.Memory
	for rank := range plan.Ranks {
		memory := cpu.Measure(model, plan, rank)
		need.Weights, need.Page = need.Weights+memory.Weights, need.Page+memory.Page
	}
	if model.Format() == cpukernels.BF16 {
		need.Weights = need.Weights / 4 * 3
	}
	free, limit := machine.FreeMemory(-1)
	if need.Weights+need.Page > free {
		return 0, fmt.Errorf("%w: the model needs %d bytes in %s and %s has %d free", ErrMemory, need.Weights+need.Page, model.DType(), limit, free)
	}
	pages := int64(cacheShare*float64(min(free-need.Weights, maxBytes))) / max(need.Page, 1)
	return int(min(max(pages, 1), maxPages)), nil
}
